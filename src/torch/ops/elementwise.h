// Makes a lowering out of a formula for one element.
#pragma once

#include <array>
#include <cfloat>

#include "torch/ops/lowering.h"

namespace tarry::ops {

// Which dtypes an op takes, after promotion, and what it does with them.
enum Rule : uint8_t {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kNumbers = kFloats | kIntegers,
  kAll = kNumbers | kBools,
  kToFloat = 8 | kFloats,  // integers and bools become the default float type
  // A scalar second operand goes into half-precision arithmetic without being rounded first.
  kExactScalar = 16,
  // Eager rounds half types after each step of the formula, not only at its end.
  kStepwise = 32,
  kRoundedFactor = 64,  // and here it rounds a factor such as `alpha` to the half type
};

// The dtype that the op's first `count` arguments promote to, by `rule`.
DType common_dtype(const Args& a, int count, int rule);
// An argument, promoted to `common`, and widened if that is a half type.
Value operand(const Args& a, int i, DType common, int rule = 0);
// Rounds a formula's result to `common`, unless it is a truth value.
inline Value narrow(const Value& x, DType common) {
  return x.dtype == DType::Bool ? x : cast(x, common);
}

// `formula` takes the op's first arguments, as many as it has parameters.
template <typename... Operands>
Lowering elementwise(std::string names, int rule, Value (*formula)(Operands...),
                     Traits traits = kElementwise) {
  const auto lower = [rule, formula](const Args& a) {
    const DType common = common_dtype(a, sizeof...(Operands), rule);
    return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      const std::array<Value, sizeof...(Operands)> operands = {operand(a, kIndex, common, rule)...};
      return narrow(formula(operands[kIndex]...), common);
    }(std::make_integer_sequence<int, sizeof...(Operands)>());
  };
  return {std::move(names), lower, traits};
}

template <typename Lambda>
Lowering elementwise(std::string names, int rule, Lambda formula) {
  return elementwise(std::move(names), rule, +formula);
}

using X = const Value&;

// The largest finite number of a floating-point type.
constexpr double largest(DType dtype) {
  if (is_half(dtype)) return dtype == DType::F16 ? 65504 : 0x1.fep127;
  return dtype == DType::F32 ? FLT_MAX : DBL_MAX;
}

inline Value sigmoid(X x) { return 1 / (1 + exp(-x)); }
inline Value rsqrt(X x) { return 1 / sqrt(x); }
inline Value truth(X x) { return cast(x, DType::Bool); }
inline Value sign(X x) { return cast(x > 0, x.dtype) - cast(x < 0, x.dtype); }
// Of float32 operands, whose squares cannot overflow in float64.
Value hypot(const Args& a, X x, X y);
// From whichever end is nearer, so that a weight of 1 gives `end` exactly.
inline Value lerp(X start, X end, X weight) {
  const Value near_start = abs(weight) < 0.5;
  return fma(where(near_start, weight, weight - 1), end - start, where(near_start, start, end));
}

}  // namespace tarry::ops
