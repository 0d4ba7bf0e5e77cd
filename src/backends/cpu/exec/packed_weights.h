// Caches packed copies of weights with their buffer, until the buffer is written or freed.
#pragma once

#include <functional>

#include "backends/cpu/exec/allocation.h"

namespace tarry::cpu {

// Returns the copy for `key`, calling `pack` if needed. Returns null if there is no room, and on
// the first request, because weights in training change before they are used again. The copy lasts
// at least as long as the running program.
const float* packed_weights(runtime::Buffer& buffer, const Words& key, int64_t bytes,
                            const std::function<void(float*)>& pack);

// These must not be called while a step is running.
void count_program_run();
void drop_packed_weights();

}  // namespace tarry::cpu
