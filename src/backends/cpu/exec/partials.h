// The partial results of a reduction that several rows, or several threads, contribute to.
#pragma once

#include "backends/cpu/exec/step.h"
#include "backends/cpu/machine/thread_pool.h"

namespace tarry::cpu {

constexpr int64_t partials_bytes(int64_t count) { return round_up(8 * count, 128); }

// `copies` arrays of doubles or 64-bit integers, each as long as the flat `result`.
struct Partials {
  char* data;
  int64_t copies;
  ir::Combine combine;
  View result;

  char* copy(int64_t index) const { return data + index * partials_bytes(result.sizes[0]); }
  void start(int threads) const;
  void fold(int threads) const;
};

}  // namespace tarry::cpu
