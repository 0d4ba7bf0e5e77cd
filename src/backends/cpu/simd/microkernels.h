// The register tiles of a GEMM, and the products of a few rows.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

constexpr int kTileRows = 6, kPanelVectors = kRegisters / 8;

// What the bits of the vectors stand for.
enum class Form : uint8_t { Floats, Pairs, Doubles };

template <Form kForm>
TARRY_INLINE Floats broadcast(const float* from) {
  if constexpr (kForm != Form::Doubles) return repeat(*from);
  double x = 0;
  __builtin_memcpy(&x, from, sizeof x);
  return (Floats)(x - Doubles{});
}

template <Form kForm>
TARRY_INLINE Floats add(Floats a, Floats b) {
  return kForm == Form::Doubles ? (Floats)((Doubles)a + (Doubles)b) : a + b;
}

template <Form kForm>
TARRY_INLINE void multiply_add(Floats& sum, Floats a, Floats b) {
  if constexpr (kForm == Form::Pairs) {
#if defined(__AVX512F__)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__aarch64__)
    asm(".arch armv8.2-a+bf16\n bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
#endif
  } else if constexpr (kForm == Form::Doubles) {
    sum = (Floats)((Doubles)sum + (Doubles)a * (Doubles)b);
  } else {
    sum += a * b;
  }
}

template <int kRows, int kVectors, Form kForm, bool kPrefetches>
void multiply_tile(const PanelGemm& p, int64_t row, const char*& prefetch) {
  // Rounding errors grow with the length of a running sum. This keeps them near eager's.
  constexpr int64_t kLongestSum = 192, kWords = kForm == Form::Doubles ? 2 : 1;
  const int64_t lda = p.lda, ldb = p.ldb, ldc = p.ldc, last = p.columns - (kVectors - 1) * kLanes;
  const float *a = p.a + row * lda, *b = p.b;
  float* const c = p.c + row * ldc;
  const char* next = prefetch;
  const int64_t step = p.prefetch.per_step;
  prefetch += p.prefetch.per_tile;
  int64_t done = 0;
  do {
    Floats sums[kRows][kVectors] = {};
    const auto advance = [&](const float* end) __attribute__((always_inline)) {
#pragma GCC unroll 2
      for (; a != end; a += kWords, b += ldb) {
        // With few rows, a wide panel's share is two lines, and only Intel fetches those in pairs.
        if constexpr (kPrefetches && kLanes == 16) __builtin_prefetch(next + 64, 0, 2);
        if constexpr (kPrefetches) __builtin_prefetch(next, 0, 2), next += step;
        Floats line[kVectors];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) line[j] = load(b + j * kLanes);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const Floats x = broadcast<kForm>(a + i * lda);
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) multiply_add<kForm>(sums[i][j], x, line[j]);
        }
      }
    };
    const float* const end = a + kWords * least(kLongestSum, p.depth - done);
    // C is prefetched a row at a time, because a burst of misses would stall the operands' loads.
    for (int64_t i = 0, pause = (end - a) / (8 * kWords) * kWords; done == 0 && i < kRows;
         ++i, advance(a + pause)) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors * kLanes; j += 16) {
        __builtin_prefetch(c + i * ldc + j, 1);
        if (p.epilogue_operand != nullptr)
          __builtin_prefetch(p.epilogue_operand + (row + i) * ldc + j, 0, 2);
      }
    }
    advance(end);
    const bool accumulate = p.accumulate || done > 0;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        float* to = c + i * ldc + j * kLanes;
        if (j + 1 < kVectors || last == kLanes) {
          store(to, accumulate ? add<kForm>(load(to), sums[i][j]) : sums[i][j]);
        } else {
          store(to, accumulate ? add<kForm>(load(to, last), sums[i][j]) : sums[i][j], last);
        }
      }
    }
  } while ((done += kLongestSum) < p.depth);
}

template <int kRows, int kVectors, Form kForm, bool kPrefetches>
TARRY_INLINE void multiply_rows(const PanelGemm& p, int64_t row, const char* prefetch) {
  // A tile of one or two rows is slow, so the last two tiles share what is left.
  for (int64_t left = p.rows - row;
       left >= kRows && (kRows < 5 || left == kRows || left > kRows + 2);
       left -= kRows, row += kRows) {
    multiply_tile<kRows, kVectors, kForm, kPrefetches>(p, row, prefetch);
  }
  if constexpr (kRows > 1) {
    if (row < p.rows) multiply_rows<kRows - 1, kVectors, kForm, kPrefetches>(p, row, prefetch);
  }
}

template <Form kForm, int kVectors = kPanelVectors>
void multiply_panel(const PanelGemm& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kLanes) return multiply_panel<kForm, kVectors - 1>(p);
  }
  if constexpr (kVectors < kPanelVectors) {
    // A narrower tile needs more rows to hide the latency of its sums.
    multiply_rows<8, kVectors, kForm, false>(p, 0, nullptr);
  } else if (p.prefetch.data == nullptr) {
    multiply_rows<kTileRows, kVectors, kForm, false>(p, 0, nullptr);
  } else {
    multiply_rows<kTileRows, kVectors, kForm, true>(p, 0, p.prefetch.data);
  }
}

template <Form kForm>
constexpr Microkernel kVectorKernel = {.multiply = multiply_panel<kForm>,
                                       .tile_rows = kTileRows,
                                       .strip_rows = 4 * kTileRows,
                                       .block_rows = 8 * kTileRows,
                                       .most_depth = kForm == Form::Doubles ? 384 : 768,
                                       .speed = 1};

template <int kRows, int kColumns, typename Element>
TARRY_INLINE void dot_products(int64_t depth, const float* a, int64_t lda, const Element* b,
                               int64_t ldb, float* c, int64_t ldc, bool accumulate) {
  Floats sums[kRows][kColumns] = {};
  // The hardware's prefetcher is slow to follow so many short streams. Columns that follow each
  // other are prefetched as one stream, in the order of memory.
  const bool adjacent = ldb == depth;
  const Element* ahead = b + kColumns * ldb + (adjacent ? 2048 / sizeof(Element) : kColumns * ldb);
  const int64_t across = adjacent ? kLanes : ldb, along = adjacent ? kColumns : 1;
  const auto add_products = [&](int64_t k, auto... count) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) {
      __builtin_prefetch(ahead + j * across + k * along, 0, 2);
      const Floats column = load(b + j * ldb + k, count...);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) sums[i][j] += load(a + i * lda + k, count...) * column;
    }
  };
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) add_products(k);
  if (k < depth) add_products(k, depth - k);
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) store_sums(c + i * ldc, sums[i], kColumns, accumulate);
}

// Adds `kSteps` rows of B, each times its element of A, to the rows of C.
template <int kRows, int kSteps, typename Element>
TARRY_INLINE void add_rows(int64_t columns, const float* a, int64_t lda, const Element* b,
                           int64_t ldb, float* c, int64_t ldc, bool accumulate) {
  Floats factors[kRows][kSteps];
#pragma GCC unroll 32
  for (int n = 0; n < kRows * kSteps; ++n)
    factors[n / kSteps][n % kSteps] = repeat(a[n / kSteps * lda + n % kSteps]);
  const auto add_products = [&](int64_t j, auto... count) __attribute__((always_inline)) {
    Floats sums[kRows] = {};
#pragma GCC unroll 8
    for (int k = 0; k < kSteps; ++k) {
      const Floats line = load(b + k * ldb + j, count...);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) sums[i] += factors[i][k] * line;
    }
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      float* const to = c + i * ldc + j;
      store(to, accumulate ? load(to, count...) + sums[i] : sums[i], count...);
    }
  };
  int64_t j = 0;
  for (; j + kLanes <= columns; j += kLanes) add_products(j);
  if (j < columns) add_products(j, columns - j);
}

template <int kRows = kFewRows>
void multiply_few(int64_t rows, int64_t columns, int64_t depth, const float* a, int64_t lda,
                  const Strided& b, float* c, int64_t ldc, bool accumulate) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return multiply_few<kRows - 1>(rows, columns, depth, a, lda, b, c, ldc, accumulate);
  }
  constexpr int kColumns = kRows * 8 <= kRegisters ? 4 : 2;
  const int64_t ldb = b.column_stride;
  with_elements(b, [&](const auto* data) {
    if (b.row_stride != 1 && depth > 1) {
      const int64_t ld = b.row_stride;
      int64_t k = 0;
      for (; k + kStreams <= depth; k += kStreams)
        add_rows<kRows, kStreams>(columns, a + k, lda, data + k * ld, ld, c, ldc,
                                  accumulate || k > 0);
      for (; k < depth; ++k)
        add_rows<kRows, 1>(columns, a + k, lda, data + k * ld, ld, c, ldc, accumulate || k > 0);
      return;
    }
    int64_t j = 0;
    for (; j + kColumns <= columns; j += kColumns) {
      dot_products<kRows, kColumns>(depth, a, lda, data + j * ldb, ldb, c + j, ldc, accumulate);
    }
    for (; j < columns; ++j)
      dot_products<kRows, 1>(depth, a, lda, data + j * ldb, ldb, c + j, ldc, accumulate);
  });
}

}  // namespace
}  // namespace tarry::cpu
