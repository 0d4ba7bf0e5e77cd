#include "backends/pjrt/stablehlo/halves.h"

#include "ir/philox.h"

namespace tarry::pjrt {
namespace {

Tensor word(const Tensor& like, uint32_t bits) { return like.like(static_cast<int32_t>(bits)); }

Tensor unsigned_i64(const Tensor& x) {
  const Tensor wide = convert(x, DType::I64);
  return wide & wide.like(UINT32_MAX);
}

// The high half of an unsigned product, by long multiplication in base 65536 if it has to be.
Tensor multiply_high(const Tensor& x, uint32_t factor, const Target& target) {
  if (!target.is_accelerator) {
    const Tensor wide = unsigned_i64(x);
    return split(wide * wide.like(factor)).high;
  }
  const Tensor digit = x.like(0xffff), x0 = x & digit, x1 = shift_down(x, 16);
  const Tensor y0 = x.like(factor & 0xffff), y1 = x.like(factor >> 16);
  const Tensor first = x1 * y0 + shift_down(x0 * y0, 16), second = x0 * y1 + (first & digit);
  return x1 * y1 + shift_down(first, 16) + shift_down(second, 16);
}

}  // namespace

Halves split(const Tensor& x) {
  if (x.dtype == DType::I32) return {x, pointwise("shift_right_arithmetic", {x, x.like(31)})};
  return {convert(x, DType::I32), convert(shift_down(x, 32), DType::I32)};
}

Tensor join(const Halves& x) {
  const Tensor high = convert(x.high, DType::I64);
  return pointwise("shift_left", {high, high.like(32)}) | unsigned_i64(x.low);
}

Tensor flip_sign_bit(const Tensor& x) { return x ^ x.like(INT32_MIN); }

Halves operator+(const Halves& a, const Halves& b) {
  const Tensor low = a.low + b.low;
  const Tensor carry = compare("LT", flip_sign_bit(low), flip_sign_bit(a.low));
  return {low, a.high + b.high + convert(carry, DType::I32)};
}

Halves philox(Halves counter, Tensor key, const Target& target) {
  auto& [low, high] = counter;
  key = convert(key, DType::I32);
  for (int round = 0; round < ir::kPhiloxRounds; ++round) {
    counter = {multiply_high(low, ir::kPhiloxMultiplier, target) ^ key ^ high,
               low * word(low, ir::kPhiloxMultiplier)};
    key = key + word(key, ir::kPhiloxKeyStep);
  }
  return counter;
}

}  // namespace tarry::pjrt
