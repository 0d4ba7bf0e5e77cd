#include "torch/ops/elementwise.h"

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

}  // namespace tarry::ops
