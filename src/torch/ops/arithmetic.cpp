// Arithmetic, comparisons and logic on two or three operands.
#include <numbers>

#include "torch/ops/elementwise.h"

namespace tarry::ops {
namespace {

bool has_unit_alpha(const Args& a) { return a[2].bits_index >= 0 && a.equals(2, 1); }

Results add(const Args& a) {
  const DType common = common_dtype(a, 2, kAll);
  const Value x = operand(a, 0, common), y = operand(a, 1, common);
  return cast(has_unit_alpha(a) ? x + y : fma(y, operand(a, 2, common, kRoundedFactor), x), common);
}

Value subtract(const Args& a, int from, int what) {
  require(a.dtype(0) != DType::Bool && a.dtype(1) != DType::Bool);
  const DType common = common_dtype(a, 2, kNumbers);
  if (has_unit_alpha(a)) return cast(operand(a, from, common) - operand(a, what, common), common);
  return cast(fma(operand(a, what, common), -operand(a, 2, common, kRoundedFactor),
                  operand(a, from, common)),
              common);
}

Value nonzero_divisor(X y, const std::string& op) {
  return is_float(y.dtype)
             ? y
             : checked(y, y == 0, {CheckInfo::Error::Runtime, "ZeroDivisionError in " + op});
}

// Whether a remainder toward zero has the wrong sign for one toward minus infinity.
Value overshoots(X rest, X y) { return (rest != 0) & ((rest < 0) != (y < 0)); }

Value floor_divide(X x, X divisor) {
  const Value y = nonzero_divisor(divisor, "floor_divide");
  if (!is_float(x.dtype)) {
    const Value quotient = x / y;
    return quotient - cast(overshoots(x - quotient * y, y), x.dtype);
  }
  const Value rest = x % y;
  // As Python does: the quotient of x - rest is almost an integer, and is rounded to the nearest.
  const Value quotient = (x - rest) / y - cast(overshoots(rest, y), x.dtype),
              below = floor(quotient);
  const Value nearest = where(quotient - below > 0.5, below + 1, below);
  return where(y == 0, x / y, where(quotient == 0, copysign(0, x / y), nearest));
}

Value remainder(X x, X divisor) {
  const Value y = nonzero_divisor(divisor, "remainder"), rest = x % y;
  return where(overshoots(rest, y), rest + y, rest);
}

Results divide_down(const Args& a) {
  const int rule = kNumbers | (a.shape(1).empty() ? kExactScalar : kStepwise);
  const DType common = common_dtype(a, 2, rule);
  return cast(floor_divide(operand(a, 0, common, rule), operand(a, 1, common, rule)), common);
}

Results divide_with_mode(const Args& a) {
  if (a.has(2) && a.text(2) == "floor") return divide_down(a);
  const int rule = (a.has(2) ? kNumbers : kToFloat) | kExactScalar;
  const DType common = common_dtype(a, 2, rule);
  const Value x = operand(a, 0, common), y = operand(a, 1, common, rule);
  if (!a.has(2)) return cast(x / y, common);
  require(a.text(2) == "trunc");
  if (!is_float(common)) return x / nonzero_divisor(y, "div");
  // Eager rounds the quotient to the half type before it truncates, unless the divisor is a scalar.
  return cast(trunc(a.shape(1).empty() ? x / y : widen(cast(x / y, common))), common);
}

Results power_by_scalar(const Args& a) {
  const DType common = common_dtype(a, 2, kNumbers);
  const Value x = operand(a, 0, common);
  require(is_float(common) || a[1].sample() >= 0);
  const auto square = [&] { return common == DType::BF16 ? widen(cast(x * x, common)) : x * x; };
  if (a.equals(1, 2)) return cast(x * x, common);
  if (a.equals(1, 3)) return cast(square() * x, common);
  if (is_float(common)) {
    if (a.equals(1, 1)) return cast(x, common);
    if (a.equals(1, 0.5)) return cast(sqrt(x), common);
    if (a.equals(1, -0.5)) return cast(rsqrt(x), common);
    if (a.equals(1, -1)) return cast(1 / x, common);
    if (a.equals(1, -2)) return cast(1 / square(), common);
  }
  return cast(pow(x, operand(a, 1, common)), common);
}

Results clamp(const Args& a) {
  require(a.has(1) || a.has(2));
  const DType common = common_dtype(a, 3, kNumbers);
  Value x = operand(a, 0, common);
  if (a.has(1)) x = maximum(operand(a, 1, common), x);
  if (a.has(2)) x = minimum(operand(a, 2, common), x);
  return cast(x, common);
}

Results choose(const Args& a) {
  a.require_dtype(0, a.dtype(0) == DType::Bool);
  const DType common = a.promoted(3);
  return where(a.tensor(0), cast(a.tensor(1), common), cast(a.tensor(2), common));
}

Results masked_fill(const Args& a) {
  a.require_dtype(1, a.dtype(1) == DType::Bool);
  return where(expand(a.tensor(1), a.shape(0)), a.scalar(2, a.dtype(0)), a.tensor(0));
}

Results interpolate(const Args& a) {
  const DType dtype = a.dtype(0);
  a.require_dtype(2, a.shape(2).empty() || a.dtype(2) == dtype);
  const Value start = widen(a.floats(0)), end = widen(a.floats(1, dtype));
  return cast(lerp(start, end, cast(a.tensor(2), start.dtype)), dtype);
}

Lowering logical(std::string names, Op op) {
  return {
      std::move(names),
      [op](const Args& a) { return ir::elementwise(op, {truth(a.tensor(0)), truth(a.tensor(1))}); },
      kElementwise};
}

constexpr Traits kWithAlpha = {.layout = Layout::Elementwise, .in_step = true, .has_alpha = true};

const Table kTable = {
    {"add.Tensor add.Scalar", add, kWithAlpha},
    {"sub.Tensor sub.Scalar", [](const Args& a) { return subtract(a, 0, 1); }, kWithAlpha},
    {"rsub.Tensor rsub.Scalar", [](const Args& a) { return subtract(a, 1, 0); }, kWithAlpha},
    elementwise("mul.Tensor mul.Scalar", kAll | kExactScalar, [](X x, X y) { return x * y; }),
    elementwise("div.Tensor div.Scalar", kToFloat | kExactScalar, [](X x, X y) { return x / y; }),
    {"div.Tensor_mode", divide_with_mode, kElementwise},
    {"floor_divide", divide_down, kElementwise},
    elementwise("remainder.Tensor", kNumbers, remainder),
    elementwise("fmod.Tensor", kNumbers, [](X x, X y) { return x % nonzero_divisor(y, "fmod"); }),
    {"pow.Tensor_Scalar",
     power_by_scalar,
     {.layout = Layout::Elementwise, .watches_scalars = true, .in_step = true}},
    elementwise("pow.Tensor_Tensor", kNumbers, [](X x, X y) { return pow(x, y); }),
    elementwise("pow.Scalar", kNumbers, +[](X x, X y) { return pow(x, y); }, {.in_step = true}),
    elementwise("atan2", kToFloat, [](X y, X x) { return atan2(y, x); }),
    {"hypot",
     [](const Args& a) {
       const DType common = common_dtype(a, 2, kFloats);
       return cast(hypot(a, operand(a, 0, common), operand(a, 1, common)), common);
     },
     kElementwise},
    elementwise("logaddexp", kFloats,
                [](X x, X y) {
                  return where(x == y, x + std::numbers::ln2,
                               maximum(x, y) + log1p(exp(-abs(x - y))));
                }),
    elementwise("copysign.Tensor", kToFloat, [](X x, X y) { return copysign(x, y); }),
    elementwise("xlogy.Tensor", kToFloat | kStepwise,
                [](X x, X y) { return where((x == 0) & (y == y), 0, x * log(y)); }),
    elementwise("maximum", kAll, [](X x, X y) { return maximum(x, y); }),
    elementwise("minimum", kAll, [](X x, X y) { return minimum(x, y); }),
    {"clamp clamp.Tensor", clamp, kElementwise},
    elementwise("clamp_min clamp_min.Tensor", kNumbers, [](X x, X low) { return maximum(low, x); }),
    elementwise("clamp_max clamp_max.Tensor", kNumbers,
                [](X x, X high) { return minimum(high, x); }),
    elementwise("addcmul", kNumbers, [](X x, X y, X z, X value) { return fma(value * y, z, x); }),
    {"addcdiv",
     [](const Args& a) {
       require(is_float(a.dtype(1)) || is_float(a.dtype(2)));
       const DType common = common_dtype(a, 3, kFloats);
       const auto term = [&](int i) { return operand(a, i, common); };
       return cast(term(0) + term(3) * term(1) / term(2), common);
     },
     kElementwise},
    {"lerp.Scalar lerp.Tensor", interpolate, kElementwise},
    {"where.self", choose, kElementwise},
    {"masked_fill_.Scalar masked_fill_.Tensor masked_fill.Scalar", masked_fill, {.in_step = true}},

    elementwise("eq.Tensor eq.Scalar", kAll, [](X x, X y) { return x == y; }),
    elementwise("ne.Tensor ne.Scalar", kAll, [](X x, X y) { return x != y; }),
    elementwise("lt.Tensor lt.Scalar", kAll, [](X x, X y) { return x < y; }),
    elementwise("le.Tensor le.Scalar", kAll, [](X x, X y) { return x <= y; }),
    elementwise("gt.Tensor gt.Scalar", kAll, [](X x, X y) { return x > y; }),
    elementwise("ge.Tensor ge.Scalar", kAll, [](X x, X y) { return x >= y; }),

    elementwise("bitwise_and.Tensor", kIntegers | kBools, [](X x, X y) { return x & y; }),
    elementwise("bitwise_or.Tensor", kIntegers | kBools, [](X x, X y) { return x | y; }),
    elementwise("bitwise_xor.Tensor", kIntegers | kBools, [](X x, X y) { return x ^ y; }),
    elementwise("bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar", kIntegers,
                [](X x, X y) { return x << y; }),
    elementwise("bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar", kIntegers,
                [](X x, X y) { return x >> y; }),
    logical("logical_and logical_and_", Op::And),
    logical("logical_or logical_or_", Op::Or),
    logical("logical_xor logical_xor_", Op::Xor),
};

}  // namespace
}  // namespace tarry::ops
