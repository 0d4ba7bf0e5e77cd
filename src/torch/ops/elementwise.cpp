#include "torch/ops/elementwise.h"

#include <cmath>

namespace tarry::ops {

DType common_dtype(const Args& a, int count, int rule) {
  const DType promoted = a.promoted(count);
  if ((rule & kToFloat) == kToFloat && !is_float(promoted)) return a.default_float();
  if ((rule & (is_float(promoted) ? kFloats : is_integer(promoted) ? kIntegers : kBools)) == 0)
    decline("the operands promote to " + std::string(name_of(promoted)));
  return promoted;
}

Value operand(const Args& a, int i, DType common, int rule) {
  if (!a[i].promotes) {
    // A factor may not change the kind of the result, and only bools take a bool.
    a.require_dtype(i, is_float(common) || !is_float(a.dtype(i)));
    a.require_dtype(i, common == DType::Bool || a.dtype(i) != DType::Bool);
    const Value rounded = a.scalar(i, common);
    return (rule & kRoundedFactor) != 0 ? widen(rounded) : a.scalar(i, math_type(common));
  }
  if ((rule & kExactScalar) != 0 && i == 1 && a.shape(i).empty() && is_half(common))
    return cast(a.tensor(i), DType::F32);
  // Where a Scalar does not fit, ops differ: some wrap around, and some raise.
  const Value x =
      a.is_number(i) && !a[i].is_tensor ? a.scalar(i, common) : cast(a.tensor(i), common);
  return (rule & kStepwise) != 0 ? x : widen(x);
}

Value hypot(const Args& a, X x, X y) {
  a.require_dtype(0, x.dtype == DType::F32 && a.features().cheap_float64);
  const Value u = cast(x, DType::F64), v = cast(y, DType::F64);
  return where((abs(x) == INFINITY) | (abs(y) == INFINITY), INFINITY,
               cast(sqrt(u * u + v * v), x.dtype));
}

}  // namespace tarry::ops
