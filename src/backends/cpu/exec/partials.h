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

// Adds `copies` arrays, which lie `stride` apart, to a range of `sums`, in order.
template <typename Element>
void add_copies(Element* sums, const Element* first, int64_t copies, int64_t stride, Range range) {
  // The sums stay in the L1 cache while the copies pass.
  for_blocks(range, 2048, [&](Range block) {
    for (const Element* copy = first; copy != first + copies * stride; copy += stride) {
      for (int64_t i = block.begin; i < block.end; ++i) sums[i] += copy[i];
    }
  });
}

// The same for all `size` elements, on as many threads as that is worth.
void add_copies(float* sums, const float* first, int64_t copies, int64_t stride, int64_t size,
                int threads);

}  // namespace tarry::cpu
