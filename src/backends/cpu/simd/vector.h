// One vector of floats in the instruction set that the including file is compiled for.
//
// Everything here has internal linkage, and nothing may use an inline function from elsewhere:
// the linker would be free to keep this file's copy of it for a CPU that cannot run it.
#pragma once

#include "backends/cpu/simd/simd.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Doubles = double __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Pairs = uint64_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));

struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

#define TARRY_INLINE inline __attribute__((always_inline))

template <typename Visit>
TARRY_INLINE void with_elements(const Strided& matrix, const Visit& visit) {
  if (matrix.dtype == ir::DType::F32) return visit(reinterpret_cast<const float*>(matrix.data));
  if (matrix.dtype == ir::DType::BF16) return visit(reinterpret_cast<const BFloat16*>(matrix.data));
  visit(reinterpret_cast<const Float16*>(matrix.data));
}

TARRY_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
TARRY_INLINE Floats repeat(float x) { return x - Floats{}; }

TARRY_INLINE Ints lane_numbers() {
  Ints numbers{};
  for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

TARRY_INLINE Floats widen(const BFloat16*, Shorts bits) {
#if defined(__AVX512F__)
  return (Floats)((Words)_mm512_cvtepu16_epi32((__m256i)bits) << 16);
#elif defined(__AVX2__)
  return (Floats)((Words)_mm256_cvtepu16_epi32((__m128i)bits) << 16);
#else
  return (Floats)(__builtin_convertvector(bits, Words) << 16);
#endif
}

TARRY_INLINE Floats widen(const Float16*, Shorts bits) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps((__m256i)bits);
#elif defined(__AVX2__)
  return _mm256_cvtph_ps((__m128i)bits);
#elif defined(__aarch64__)
  return vcvt_f32_f16((float16x4_t)bits);
#else
  const Words wide = __builtin_convertvector(bits, Words), shifted = (wide & 0x7fff) << 13;
  const Words magnitude =
      shifted >= 0x0f800000 ? shifted | 0x7f800000 : (Words)((Floats)shifted * 0x1p112F);
  return (Floats)(magnitude | (wide & 0x8000) << 16);
#endif
}

TARRY_INLINE Floats load(const float* from) {
  Floats x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <typename Half>
TARRY_INLINE Floats load(const Half* from) {
  Shorts bits;
  __builtin_memcpy(&bits, from, sizeof bits);
  return widen(from, bits);
}

// The first `count` elements, at most `kLanes`, and then zeros.
TARRY_INLINE Floats load(const float* from, int64_t count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < static_cast<int>(count)));
#else
  Floats x{};
  for (int i = 0; i < count; ++i) x[i] = from[i];
  return x;
#endif
}

template <typename Half>
TARRY_INLINE Floats load(const Half* from, int64_t count) {
#if defined(__AVX512F__)
  return widen(from, (Shorts)_mm256_maskz_loadu_epi16((1U << count) - 1, from));
#else
  if (count == kLanes) return load(from);
  Shorts bits{};
  for (int i = 0; i < count; ++i) bits[i] = from[i].bits;
  return widen(from, bits);
#endif
}

TARRY_INLINE void store(float* to, Floats x) { __builtin_memcpy(to, &x, sizeof x); }

TARRY_INLINE void store(float* to, Floats x, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1U << count) - 1, x);
#else
  if (count == kLanes) return store(to, x);
#if defined(__AVX2__)
  // A masked store takes AMD's CPUs longer than these three together.
  __m128 rest = _mm256_castps256_ps128(x);
  if ((count & 4) != 0) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(x, 1), to += 4;
  if ((count & 2) != 0)
    _mm_storeu_si64(to, (__m128i)rest), rest = _mm_movehl_ps(rest, rest), to += 2;
  if ((count & 1) != 0) _mm_store_ss(to, rest);
#else
  for (int i = 0; i < count; ++i) to[i] = x[i];
#endif
#endif
}

// The first or the second halves of `a` and `b`, interleaved.
template <int kHalf>
TARRY_INLINE Floats zip(Floats a, Floats b) {
  constexpr int kA = kHalf * kLanes / 2, kB = kA + kLanes;
#if defined(__AVX512F__)
  return __builtin_shufflevector(a, b, kA, kB, kA + 1, kB + 1, kA + 2, kB + 2, kA + 3, kB + 3,
                                 kA + 4, kB + 4, kA + 5, kB + 5, kA + 6, kB + 6, kA + 7, kB + 7);
#elif defined(__AVX2__)
  return __builtin_shufflevector(a, b, kA, kB, kA + 1, kB + 1, kA + 2, kB + 2, kA + 3, kB + 3);
#else
  return __builtin_shufflevector(a, b, kA, kB, kA + 1, kB + 1);
#endif
}

TARRY_INLINE Floats permute(Floats x, Ints lanes) {
#if defined(__AVX512F__)
  return _mm512_permutexvar_ps((__m512i)lanes, x);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
#elif defined(__aarch64__)
  return (Floats)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)((lanes & 3) * 0x04040404 + 0x03020100));
#else
  return Floats{x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
#endif
}

// The upper halves of the words of `a`, and then of `b`, side by side.
TARRY_INLINE Floats upper_halves(Words a, Words b) {
#if defined(__AVX512F__)
  const auto odd = (Words)lane_numbers() * 0x40004 + 0x30001;
  return (Floats)_mm512_permutex2var_epi16((__m512i)a, (__m512i)odd, (__m512i)b);
#else
  const Shorts halves[] = {__builtin_convertvector(a >> 16, Shorts),
                           __builtin_convertvector(b >> 16, Shorts)};
  return __builtin_bit_cast(Floats, halves);
#endif
}

// AVX2 has no instruction that interleaves whole vectors. So the first round exchanges their
// halves, and the others interleave within those.
template <int kHalf>
TARRY_INLINE Floats mix(Floats a, Floats b, [[maybe_unused]] int round) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if (round == 1) return _mm256_permute2f128_ps(a, b, kHalf == 0 ? 0x20 : 0x31);
  return kHalf == 0 ? _mm256_unpacklo_ps(a, b) : _mm256_unpackhi_ps(a, b);
#else
  return zip<kHalf>(a, b);
#endif
}

// A perfect shuffle of the rows, done once for each bit of a lane's number, transposes them.
TARRY_INLINE void transpose(Floats (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Floats mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = mix<0>(rows[i], rows[i + kLanes / 2], round);
      mixed[2 * i + 1] = mix<1>(rows[i], rows[i + kLanes / 2], round);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

TARRY_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }

TARRY_INLINE float sum_of(Floats x) {
  for (int round = 1; round < kLanes; round *= 2) x = zip<0>(x, x) + zip<1>(x, x);
  return x[0];
}

// Stores the sums of the first `count` of these vectors, or of all. They share their shuffles.
template <int kCount>
TARRY_INLINE void store_sums(float* to, const Floats (&vectors)[kCount], int64_t count,
                             bool accumulate = false) {
  static_assert(kCount == 1 || kCount == 2 || kCount == 4);
  const auto fold = [](Floats a, Floats b) { return zip<0>(a, b) + zip<1>(a, b); };
  Floats x = vectors[0];
  if constexpr (kCount > 1) x = fold(x, vectors[kCount / 2]);
  if constexpr (kCount > 2) x = fold(x, fold(vectors[1], vectors[3]));
  // Lane i now belongs to vector i % kCount.
  typedef float Sums __attribute__((vector_size(4 * kCount)));  // NOLINT(modernize-use-using): GCC
  Sums parts[kLanes / kCount];
  __builtin_memcpy(parts, &x, sizeof x);
#pragma GCC unroll 16
  for (int i = kLanes / kCount - 1; i > 0; --i) parts[(i - 1) / 2] += parts[i];
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) {
    if (i < count) to[i] = accumulate ? to[i] + parts[0][i] : parts[0][i];
  }
}

TARRY_INLINE float largest_of(Floats x) {
  for (int round = 1; round < kLanes; round *= 2) x = larger(zip<0>(x, x), zip<1>(x, x));
  return x[0];
}

// The products of the lower words.
TARRY_INLINE Pairs multiply_words(Pairs a, Pairs b) {
#if defined(__AVX512F__)
  return (Pairs)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return (Pairs)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#elif defined(__aarch64__)
  return vmull_u32(vmovn_u64(a), vmovn_u64(b));
#else
  return (a & 0xffffffff) * (b & 0xffffffff);
#endif
}

}  // namespace
}  // namespace tarry::cpu
