// Products of floats or doubles that read their operands where they lie.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

template <typename Vector, typename Element>
struct Unpacked {
  static constexpr int kWords = sizeof(Element) / 4, kWidth = kLanes / kWords;
  static constexpr int64_t kDepth = 128;  // of a running sum, and of a copied block of B

  static TARRY_INLINE Vector read(const Element* from, int64_t count) {
    const auto* words = reinterpret_cast<const float*>(from);
    return (Vector)(count == kWidth ? load(words) : load(words, count * kWords));
  }

  // `b` has contiguous rows of at most one vector.
  template <int kRows>
  TARRY_INLINE void add_outer_products(int64_t row, int64_t column, int64_t begin, int64_t end,
                                       const Element* from, int64_t ldb, int64_t count) const {
    Vector sums[kRows] = {};
    for (int64_t k = begin; k < end; ++k, from += ldb) {
      const Vector line = read(from, count);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i)
        sums[i] += a[(row + i) * p.a.row_stride + k * p.a.column_stride] * line;
    }
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      Element* const to = c + (row + i) * p.ldc + column;
      if (begin > 0) sums[i] += read(to, count);
      store(reinterpret_cast<float*>(to), (Floats)sums[i], count * kWords);
    }
  }

  template <int kRows>
  TARRY_INLINE void dot_products(int64_t row, int64_t column) const {
    Vector sums[kRows] = {};
    for (int64_t k = 0; k < p.depth; k += kWidth) {
      const int64_t count = least(kWidth, p.depth - k);
      const Vector line = read(b + column * p.b.column_stride + k, count);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i)
        sums[i] += read(a + (row + i) * p.a.row_stride + k, count) * line;
    }
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int half = kLanes / 2; half >= kWords; half /= 2)
        sums[i] += (Vector)permute((Floats)sums[i], lane_numbers() ^ half);
      c[(row + i) * p.ldc + column] = sums[i][0];
    }
  }

  template <int kRows = kFewRows>
  TARRY_INLINE void for_rows(const auto& visit, int64_t row = 0) const {
    for (; row + kRows <= p.rows; row += kRows) visit.template operator()<kRows>(row);
    if constexpr (kRows > 1) for_rows<kRows - 1>(visit, row);
  }

  TARRY_INLINE void multiply() const {
    if (p.a.column_stride == 1 && p.b.row_stride == 1 && p.depth >= kWidth) {
      for (int64_t j = 0; j < p.columns; ++j)
        for_rows([&]<int kRows>(int64_t row) { dot_products<kRows>(row, j); });
      return;
    }
    const int64_t step = p.columns > 4 * kWidth ? kStreams : kDepth;
    for (int64_t k = 0; k < p.depth; k += step) {
      const int64_t end = least(k + step, p.depth);
      for (int64_t j = 0; j < p.columns; j += kWidth) {
        const Element* from = b + k * p.b.row_stride + j * p.b.column_stride;
        int64_t ldb = p.b.row_stride;
        Element block[kDepth * kWidth];
        if (p.b.column_stride != 1 && p.columns > 1) {
          for (int64_t n = 0; n < least(kWidth, p.columns - j); ++n) {
            for (int64_t i = 0; i < end - k; ++i)
              block[i * kWidth + n] = from[i * ldb + n * p.b.column_stride];
          }
          from = block, ldb = kWidth;
        }
        // A constant count takes the tests for a partial vector out of the loops.
        for_rows([&]<int kRows>(int64_t row) {
          if (j + kWidth <= p.columns)
            return add_outer_products<kRows>(row, j, k, end, from, ldb, kWidth);
          add_outer_products<kRows>(row, j, k, end, from, ldb, p.columns - j);
        });
      }
    }
  }

  void multiply_all() {
    for (int64_t i = 0; i < p.count; ++i, a += p.a_step, b += p.b_step, c += p.rows * p.ldc)
      multiply();
  }

  const UnpackedGemm p;
  const Element* a = reinterpret_cast<const Element*>(p.a.data);
  const Element* b = reinterpret_cast<const Element*>(p.b.data);
  Element* c = static_cast<Element*>(p.c);
};

__attribute__((flatten)) inline void multiply_unpacked(const UnpackedGemm& p) {
  if (p.a.dtype == ir::DType::F64) return Unpacked<Doubles, double>{p}.multiply_all();
  Unpacked<Floats, float>{p}.multiply_all();
}

}  // namespace
}  // namespace tarry::cpu
