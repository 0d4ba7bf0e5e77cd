// Copies that widen, transpose or interleave an operand.
#pragma once

#include "backends/cpu/library/simd/vector.h"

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

inline void pair_rows(const Strided& from, int64_t pairs, int64_t columns, float* to, int64_t ld) {
  with_elements(from, [&](const auto* even) {
    for (int64_t i = 0; i < pairs; ++i, even += 2 * from.row_stride, to += ld) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        const int64_t count = least(kLanes, columns - j);
        const auto low = (Words)load(even + j, count),
                   high = (Words)load(even + from.row_stride + j, count);
        store(to + j, (Floats)(low >> 16 | high), count);
      }
    }
  });
}

}  // namespace
}  // namespace tarry::cpu
