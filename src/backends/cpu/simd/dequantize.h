// Kernels that turn a quantised weight's codes into floats as they read them.
#pragma once

#include "backends/cpu/simd/microkernels.h"
#include "backends/cpu/simd/quantized.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

constexpr int kBlock = 32, kBlockVectors = kBlock / kLanes;

TARRY_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

// The first `count` bytes, and then zeros.
TARRY_INLINE Words load_bytes(const uint8_t* from, int64_t count) {
  Words x{};
  if (count >= 4 * kLanes) {
    __builtin_memcpy(&x, from, sizeof x);
  } else {
#if defined(__AVX512F__)
    x = (Words)_mm512_maskz_loadu_epi8((uint64_t{1} << count) - 1, from);
#else
    Words part{};
    __builtin_memcpy(&part, from, count);
    x = part;
#endif
  }
  return x;
}

// One byte for each lane, with its sign.
TARRY_INLINE Ints widen_bytes(const uint8_t* from) {
#if defined(__AVX512F__)
  return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(__AVX2__)
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
#else
  int8_t __attribute__((vector_size(kLanes))) bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return __builtin_convertvector(bytes, Ints);
#endif
}

// A NaN stays one, because the products that come here have no bits in their lower halves then.
TARRY_INLINE Floats round_to_bfloat16(Floats x) {
  const auto bits = (Words)x;
  return (Floats)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

// `ByteRows` have a single group, whose scale is left until the end of the sum.
enum class Format : uint8_t { Nibbles, Bytes, ByteRows, BytesWithZeros };

// Gives the weights of one block.
template <Format kFormat>
TARRY_INLINE void decode(const uint8_t* from, const Codes& codes, const float* own_scale,
                         Floats (&weights)[kBlockVectors]) {
  const Floats scale = repeat(*own_scale);
  if constexpr (kFormat == Format::Nibbles) {
#if defined(__AVX512F__)
    // A register holds all 16 values, and a permutation looks only at an index's low four bits.
    const Floats values = to_floats(lane_numbers() - 8) * scale;
    const Ints bytes = widen_bytes(from);
    weights[0] = permute(values, bytes);
    weights[1] = permute(values, bytes >> 4);
#else
    const Floats offset = scale * -8;
#pragma GCC unroll 4
    for (int i = 0; i < kBlockVectors / 2; ++i) {
      const Ints bytes = widen_bytes(from + i * kLanes);
      weights[i] = to_floats(bytes & 15) * scale + offset;
      weights[i + kBlockVectors / 2] = to_floats(bytes >> 4 & 15) * scale + offset;
    }
#endif
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < kBlockVectors; ++i) {
      weights[i] = to_floats(widen_bytes(from + i * kLanes));
      if constexpr (kFormat == Format::BytesWithZeros) {
        weights[i] = (weights[i] - codes.zeros[own_scale - codes.scales]) * scale;
        if (codes.rounds) weights[i] = round_to_bfloat16(weights[i]);
      } else if constexpr (kFormat == Format::Bytes) {
        weights[i] *= scale;
      }
    }
  }
}

// The dot products of some rows with `kColumns` columns from `column` on. With a `step` of 0, these
// are all the same column, and only one is stored. It is not inlined, so that its loop has all the
// registers for itself.
template <Format kFormat, int kRows, int kColumns>
__attribute__((noinline)) void dot_codes(const float* a, int64_t lda, const Codes& b,
                                         int64_t column, int64_t step, float* c, int64_t ldc) {
  constexpr int kBytes = kFormat == Format::Nibbles ? kBlock / 2 : kBlock;
  const int64_t stride = b.stride * step, scale_stride = b.scale_stride * step;
  const uint64_t depth = b.depth, group_blocks = (static_cast<uint64_t>(b.group) - 1) / kBlock + 1;
  const uint8_t* data = b.data + column * b.stride;
  const uint8_t* const end =
      data + (depth + (kFormat == Format::Nibbles ? kBlock - 1 : 0)) / kBlock * kBytes;
  const float* scales = b.scales + column * b.scale_stride;
  Floats sums[kRows][kColumns] = {};
  const auto add = [&](int j, const uint8_t* from) __attribute__((always_inline)) {
    Floats weights[kBlockVectors];
    decode<kFormat>(from, b, scales + j * scale_stride, weights);
#pragma GCC unroll 8
    for (int part = 0; part < kBlockVectors; ++part) {
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i)
        sums[i][j] += weights[part] * load(a + i * lda + part * kLanes);
    }
  };
  // The hardware's prefetcher is slow to follow so many short streams.
  const uint8_t* ahead = data + kColumns * stride + 2048;
  for (uint64_t left = group_blocks; data != end; data += kBytes, a += kBlock) {
    // This keeps GCC from making a pointer for each column, which it would have to spill.
    asm("" : "+r"(data), "+r"(scales), "+r"(a));
#pragma GCC unroll 2
    for (int line = 0; line < kColumns * kBytes; line += 64) __builtin_prefetch(ahead + line, 0, 2);
    ahead += kColumns * kBytes;
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) add(j, data + j * stride);
    if (--left == 0) ++scales, left = group_blocks;
  }
  if (const int64_t rest = depth % kBlock; kFormat != Format::Nibbles && rest > 0) {
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      Words block[2] = {load_bytes(data + j * stride, rest)};
      if (rest > 4 * kLanes)
        block[1] = load_bytes(data + j * stride + 4 * kLanes, rest - 4 * kLanes);
      add(j, reinterpret_cast<const uint8_t*>(block));
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; kFormat == Format::ByteRows && j < kColumns; ++j)
      sums[i][j] *= b.scales[column * b.scale_stride + j * scale_stride];
    store_sums(c + i * ldc + column, sums[i], step == 0 ? 1 : kColumns);
  }
}

template <Format kFormat, int kRows>
void multiply_few_codes(int64_t rows, const float* a, int64_t lda, const Codes& b, float* c,
                        int64_t ldc) {
  constexpr int kColumns = kRows * 8 <= kRegisters ? 4 : 2;
  for (; rows >= kRows; rows -= kRows, a += kRows * lda, c += kRows * ldc) {
    for (int64_t column = 0; column < b.columns;) {
      const bool is_whole = column + kColumns <= b.columns;
      dot_codes<kFormat, kRows, kColumns>(a, lda, b, column, is_whole ? 1 : 0, c, ldc);
      column += is_whole ? kColumns : 1;
    }
  }
  if constexpr (kRows > 1) {
    if (rows > 0) multiply_few_codes<kFormat, kRows - 1>(rows, a, lda, b, c, ldc);
  }
}

inline void multiply_few_codes(int64_t rows, const float* a, int64_t lda, const Codes& b, float* c,
                               int64_t ldc) {
  (b.bits == 4          ? multiply_few_codes<Format::Nibbles, kFewRows>
   : b.zeros != nullptr ? multiply_few_codes<Format::BytesWithZeros, kFewRows>
   : b.group >= b.depth ? multiply_few_codes<Format::ByteRows, kFewRows>
                        : multiply_few_codes<Format::Bytes, kFewRows>)(rows, a, lda, b, c, ldc);
}

// Calls `visit(column, k, quads)` with the unsigned quads at `k` of a vector of columns. For each
// vector, it goes through the blocks that hold `begin` to `end` in order.
template <typename Visit>
TARRY_INLINE void for_each_quad(const Codes& codes, int64_t begin, int64_t end,
                                const Visit& visit) {
  const bool nibbles = codes.bits == 4;
  const int64_t first = nibbles ? begin / kBlock * 16 : begin / 4 * 4,
                last = nibbles ? (end + kBlock - 1) / kBlock * 16 : end;
  for (int64_t column = 0; column < codes.columns; column += kLanes) {
    for (int64_t byte = first; byte < last; byte += 4 * kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        const uint8_t* from =
            codes.data + least(column + i, codes.columns - 1) * codes.stride + byte;
        __builtin_prefetch(from + kLanes * codes.stride, 0, 2);
        square[i] = (Floats)load_bytes(from, last - byte);
      }
      transpose(square);
      for (int64_t i = 0, at = byte; i < kLanes && at < last; ++i, at += 4) {
        const auto bits = (Words)square[i];
        if (nibbles) {
          visit(column, at + (at & -16), bits & 0x0f0f0f0f);
          visit(column, at + (at & -16) + 16, bits >> 4 & 0x0f0f0f0f);
        } else {
          visit(column, at, bits ^ 0x80808080);
        }
      }
    }
  }
}

inline void dequantize(const Codes& given, int64_t begin, int64_t end, float* to, int64_t ld) {
  const Codes codes = given;
  const int64_t first_end = (begin / codes.group + 1) * codes.group;
  const float bias = codes.bits == 4 ? 8 : 128;
  int64_t current = -1, group_end = 0, index = 0, count = 0;
  Floats scale{}, zero{};
  for_each_quad(codes, begin, end,
                [&](int64_t column, int64_t k, Words quads) __attribute__((always_inline)) {
                  if (k >= end) return;
                  if (column != current || k >= group_end) {
                    const bool starts = column != current;
                    index = starts ? column : index + codes.scale_stride;
                    group_end = starts ? first_end : group_end + codes.group;
                    current = column, count = least(kLanes, codes.columns - column);
                    scale = load(codes.scales + index, count);
                    zero = bias +
                           (codes.zeros != nullptr ? load(codes.zeros + index, count) : Floats{});
                  }
#pragma GCC unroll 4
                  for (int i = 0; i < 4; ++i) {
                    if (k + i < begin || k + i >= end) continue;
                    const Floats weights = (to_floats((Ints)(quads >> 8 * i & 255)) - zero) * scale;
                    store(to + (k + i - begin) * ld + column,
                          codes.rounds ? round_to_bfloat16(weights) : weights, count);
                  }
                });
}

}  // namespace
}  // namespace tarry::cpu
