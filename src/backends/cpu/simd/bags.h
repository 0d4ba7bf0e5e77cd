// Sums of rows of a table.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

template <int kVectors>
TARRY_INLINE void sum_columns(const Bag& bag, int64_t column, auto... count) {
  constexpr int64_t kAhead = 16;
  const auto row = [&](int64_t i) {
    const int64_t id = bag.ids[i];
    return bag.table + (id < 0 ? 0 : least(id, bag.rows - 1)) * bag.ld + column;
  };
  Floats sums[kVectors] = {};
  for (int64_t i = bag.begin; i < bag.end; ++i) {
    const float *from = row(i), *ahead = row(least(i + kAhead, bag.id_count - 1));
    const float weight = bag.weights != nullptr ? bag.weights[i] : 1;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      __builtin_prefetch(ahead + v * kLanes);
      sums[v] += weight * load(from + v * kLanes, count...);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) store(bag.sum + column + v * kLanes, sums[v], count...);
}

inline void sum_bag(const Bag& bag) {
  int64_t column = 0;
  for (; column + 4 * kLanes <= bag.columns; column += 4 * kLanes) sum_columns<4>(bag, column);
  for (; column < bag.columns; column += kLanes)
    sum_columns<1>(bag, column, least(kLanes, bag.columns - column));
}

}  // namespace
}  // namespace tarry::cpu
