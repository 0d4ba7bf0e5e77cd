// Rearranged copies of weights, kept with their buffer until it is written or dropped.
#pragma once

#include <functional>

#include "backends/cpu/exec/allocation.h"

namespace tarry::cpu {

// The copy that `key` names, made by `pack` if need be. Null the first time that it is asked for,
// as weights in training are seen only once, and when there is no room.
const float* packed_weights(runtime::Buffer& buffer, const Words& key, int64_t bytes,
                            const std::function<void(float*)>& pack);

// Not while a program runs.
void drop_packed_weights();

}  // namespace tarry::cpu
