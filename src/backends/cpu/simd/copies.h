// Copies that widen, transpose or interleave an operand.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

template <typename Element>
void copy_rows(const Element* from, int64_t stride, int64_t rows, int64_t columns, float* to,
               int64_t ld, bool pad) {
  const int64_t whole = columns / kLanes * kLanes, rest = columns - whole;
  for (int64_t i = 0; i < rows; ++i, from += stride, to += ld) {
    for (int64_t j = 0; j < whole; j += kLanes) store(to + j, load(from + j));
    if (rest > 0) store(to + whole, load(from + whole, rest), pad ? kLanes : rest);
  }
}

template <typename Element>
void copy_transposed(const Element* from, int64_t stride, int64_t rows, int64_t columns, float* to,
                     int64_t ld, bool pad) {
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int64_t width = least(kLanes, columns - j);
    for (int64_t i = 0; i < rows; i += kLanes) {
      const int64_t height = least(kLanes, rows - i);
      const Element* source = from + j * stride + i;
      float* target = to + i * ld + j;
      Floats square[kLanes];
      if (width == kLanes && height == kLanes) {
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) square[k] = load(source + k * stride);
        transpose(square);
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) store(target + k * ld, square[k]);
        continue;
      }
#pragma GCC unroll 16
      for (int k = 0; k < kLanes; ++k)
        square[k] = k < width ? load(source + k * stride, height) : Floats{};
      transpose(square);
#pragma GCC unroll 16
      for (int k = 0; k < kLanes; ++k) {
        if (k < height) store(target + k * ld, square[k], pad ? kLanes : width);
      }
    }
  }
}

inline void copy(const Strided& from, int64_t rows, int64_t columns, float* to, int64_t ld,
                 bool pad) {
  with_elements(from, [&](const auto* data) {
    if (from.column_stride == 1 || columns == 1)
      return copy_rows(data, from.row_stride, rows, columns, to, ld, pad);
    if (from.row_stride == 1)
      return copy_transposed(data, from.column_stride, rows, columns, to, ld, pad);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j)
        to[i * ld + j] = load(data + i * from.row_stride + j * from.column_stride, 1)[0];
      for (int64_t j = columns; pad && j % kLanes != 0; ++j) to[i * ld + j] = 0;
    }
  });
}

// The nearest bfloat16s, in the upper halves of the words. The lower halves mean nothing.
template <typename Element>
TARRY_INLINE Words load_rounded(const Element* from, auto... count) {
  const Floats x = load(from, count...);
  const auto bits = (Words)x;
  if constexpr (__is_same(Element, BFloat16)) return bits;
  return x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
}

inline void pair_rows(const Strided& from, int64_t rows, int64_t columns, float* to, int64_t ld) {
  const int64_t stride = from.row_stride;
  with_elements(from, [&](const auto* data) {
    for (int64_t i = 0; i < rows; i += 2, to += ld) {
      const auto pair = [&](int64_t j, auto... count) __attribute__((always_inline)) {
        const Words low = load_rounded(data + i * stride + j, count...);
        const Words high =
            i + 1 < rows ? load_rounded(data + (i + 1) * stride + j, count...) : Words{};
        store(to + j, (Floats)(low >> 16 | (high & 0xffff0000)), count...);
      };
      int64_t j = 0;
      for (; j + kLanes <= columns; j += kLanes) pair(j);
      if (j < columns) pair(j, columns - j);
    }
  });
}

inline void pair_columns(const Strided& from, int64_t rows, int64_t columns, float* to,
                         int64_t ld) {
  const int64_t stride = from.row_stride;
  with_elements(from, [&](const auto* data) {
    for (int64_t i = 0; i < rows; ++i, to += ld) {
      const auto* row = data + i * stride;
      int64_t j = 0;
      for (; j + 2 * kLanes <= columns; j += 2 * kLanes) {
        store(to + j / 2, upper_halves(load_rounded(row + j), load_rounded(row + j + kLanes)));
      }
      if (const int64_t rest = columns - j; rest > 0) {
        const Words first = load_rounded(row + j, least(rest, kLanes));
        const Words second =
            rest > kLanes ? load_rounded(row + j + kLanes, rest - kLanes) : Words{};
        store(to + j / 2, upper_halves(first, second), (rest + 1) / 2);
      }
    }
  });
}

}  // namespace
}  // namespace tarry::cpu
