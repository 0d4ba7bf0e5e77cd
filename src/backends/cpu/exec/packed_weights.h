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

// A program holds one while it runs.
class RunningProgram {
 public:
  RunningProgram();
  ~RunningProgram();
  RunningProgram(const RunningProgram&) = delete;
  RunningProgram& operator=(const RunningProgram&) = delete;
};

// It does nothing while a program runs.
void drop_packed_weights();

}  // namespace tarry::cpu
