// The five transforms of F(2x2, 3x3). Each applies a 1-D transform to the columns, then the rows.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

template <int kCount>
using Line = Floats[kCount];

TARRY_INLINE void input_line(const Line<4>& d, Line<4>& to) {
  to[0] = d[0] - d[2], to[1] = d[1] + d[2], to[2] = d[2] - d[1], to[3] = d[1] - d[3];
}

TARRY_INLINE void filter_line(const Line<3>& g, Line<4>& to) {
  const Floats ends = (g[0] + g[2]) * 0.5F;
  to[0] = g[0], to[1] = ends + g[1] * 0.5F, to[2] = ends - g[1] * 0.5F, to[3] = g[2];
}

TARRY_INLINE void output_line(const Line<4>& m, Line<2>& to) {
  to[0] = m[0] + m[1] + m[2], to[1] = m[1] - m[2] - m[3];
}

// The transposes of the last two.
TARRY_INLINE void output_gradient_line(const Line<2>& y, Line<4>& to) {
  to[0] = y[0], to[1] = y[0] + y[1], to[2] = y[0] - y[1], to[3] = -y[1];
}

TARRY_INLINE void filter_gradient_line(const Line<4>& u, Line<3>& to) {
  const Floats middle = (u[1] + u[2]) * 0.5F;
  to[0] = u[0] + middle, to[1] = (u[1] - u[2]) * 0.5F, to[2] = middle + u[3];
}

template <int kFrom, int kTo, void (*kLine)(const Line<kFrom>&, Line<kTo>&)>
bool transform(const Square& square) {
  Floats zero_if_finite{};
  with_elements({nullptr, square.dtype, 0, 0}, [&]<typename Element>(const Element*) {
    const auto change = [&](int64_t c, auto... count) __attribute__((always_inline)) {
      Line<kTo> columns[kFrom];
#pragma GCC unroll 4
      for (int x = 0; x < kFrom; ++x) {
        Line<kFrom> column;
#pragma GCC unroll 4
        for (int y = 0; y < kFrom; ++y)
          column[y] = load(static_cast<const Element*>(square.from[y * kFrom + x]) + c, count...);
        kLine(column, columns[x]);
      }
#pragma GCC unroll 4
      for (int y = 0; y < kTo; ++y) {
        Line<kFrom> row;
        Line<kTo> result;
#pragma GCC unroll 4
        for (int x = 0; x < kFrom; ++x) row[x] = columns[x][y];
        kLine(row, result);
#pragma GCC unroll 4
        for (int x = 0; x < kTo; ++x) {
          store(square.to[y * kTo + x] + c, result[x], count...);
          if constexpr (kTo < kFrom) zero_if_finite += result[x] * 0.0F;
        }
      }
    };
    const int64_t channels = square.channels;
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) change(c);
    if (c < channels) change(c, channels - c);
  });
  return sum_of(zero_if_finite) == 0;
}

}  // namespace
}  // namespace tarry::cpu
