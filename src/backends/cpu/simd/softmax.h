// One row of attention's scores, forward and backward.
#pragma once

#include "backends/cpu/simd/vector.h"
#include "ir/philox.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

constexpr float kInfinity = __builtin_inff();

// e^x for x <= 0, with what would be denormal flushed to zero.
TARRY_INLINE Floats exp_of_negative(Floats x) {
  constexpr float kRounder = 0x1.8p23F;
  const Ints vanishes = x < -87.0F;
  x = vanishes ? Floats{} : x;
  const Floats shifted = x * 1.44269504F + kRounder, n = shifted - kRounder;
  const Floats r = x - n * 0.693359375F + n * 2.12194440e-4F;
  const Floats rest =
      0.49999997F +
      r * (0.166665435F + r * (0.0416672006F + r * (0.00836651865F + r * 0.00138825213F)));
  const auto scale = (Floats)(((Words)shifted + 127) << 23);
  return vanishes ? Floats{} : (r * r * rest + r) * scale + scale;
}

// The factor for the vector at `first`. One counter gives the bits of two neighbouring elements.
TARRY_INLINE Floats dropout_factor(const Dropout& dropout, int64_t first) {
  Pairs low = ((Pairs)lane_numbers() & 0xffffffff) + (dropout.counter + first), high = low >> 32;
  uint32_t key = dropout.key;
#pragma GCC unroll 10
  for (int round = 0; round < ir::kPhiloxRounds; ++round, key += ir::kPhiloxKeyStep) {
    const Pairs gemm = multiply_words(low, Pairs{} + ir::kPhiloxMultiplier);
    low = (gemm >> 32) ^ high ^ key;
    high = gemm;
  }
  return (Words)(high << 32 | (low & 0xffffffff)) < dropout.threshold ? Floats{}
                                                                      : repeat(dropout.scale);
}

// Rows are padded to whole vectors, and the lanes past their end count as masked.
TARRY_INLINE Floats logits(const float* scores, const float* bias, int64_t i, int64_t count,
                           float scale) {
  Floats x = load(scores + i) * scale;
  if (bias != nullptr) x += load(bias + i);
  return i + kLanes <= count                            ? x
         : lane_numbers() < static_cast<int>(count - i) ? x
                                                        : repeat(-kInfinity);
}

inline float softmax(float* scores, const float* bias, int64_t count, float scale,
                     const Dropout* dropout) {
  Floats largest = repeat(-kInfinity), total{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats x = logits(scores, bias, i, count, scale);
    store(scores + i, x);
    largest = larger(x, largest);
  }
  // A row that is masked throughout gets zeros, as in eager.
  const float top = largest_of(largest), shift = top == -kInfinity ? 0 : top;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = exp_of_negative(load(scores + i) - shift);
    store(scores + i, weight);
    total += weight;
  }
  const float sum = sum_of(total), normaliser = sum == 0 ? 1 : sum, inverse = 1 / normaliser;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = load(scores + i) * inverse;
    store(scores + i, dropout != nullptr ? weight * dropout_factor(*dropout, i) : weight);
  }
  return shift + __builtin_logf(sum);
}

inline void softmax_backward(float* scores, float* grad, const float* bias, int64_t count,
                             float scale, float log_normaliser, float delta,
                             const Dropout* dropout) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = exp_of_negative(logits(scores, bias, i, count, scale) - log_normaliser);
    const Floats factor = dropout != nullptr ? dropout_factor(*dropout, i) : repeat(1);
    store(scores + i, weight * factor);
    store(grad + i, weight * (load(grad + i) * factor - delta) * scale);
  }
}

}  // namespace
}  // namespace tarry::cpu
