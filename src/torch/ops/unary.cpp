// Functions of one operand.
#include <cmath>

#include "torch/ops/elementwise.h"

namespace tarry::ops {
namespace {

template <Op kOp>
Value apply(X x) {
  return ir::elementwise(kOp, {x});
}

// Integers are whole already.
template <Op kOp>
Value to_whole(X x) {
  return is_float(x.dtype) ? apply<kOp>(x) : x;
}

Value equals_infinity(X x, double infinity) { return is_float(x.dtype) ? x == infinity : x != x; }

Results nan_to_num(const Args& a) {
  const Value x = a.tensor(0);
  if (!is_float(x.dtype)) return x;
  const auto given = [&](int i, double otherwise) {
    return a.has(i) ? cast(a.tensor(i), x.dtype) : constant(otherwise, x.dtype);
  };
  const double top = largest(x.dtype);
  return where(isnan(x), given(1, 0),
               where(x == INFINITY, given(2, top), where(x == -INFINITY, given(3, -top), x)));
}

const Table kTable = {
    {"nan_to_num", nan_to_num, kElementwise},
    elementwise("signbit", kNumbers,
                [](X x) { return (is_float(x.dtype) ? copysign(1, x) : x) < 0; }),
    elementwise("neg", kNumbers, apply<Op::Neg>),
    elementwise("abs", kNumbers, apply<Op::Abs>),
    elementwise("sign sgn", kAll, [](X x) { return x.dtype == DType::Bool ? x : sign(x); }),
    elementwise("floor", kNumbers, to_whole<Op::Floor>),
    elementwise("ceil", kNumbers, to_whole<Op::Ceil>),
    elementwise("trunc", kNumbers, to_whole<Op::Trunc>),
    elementwise("round", kNumbers, to_whole<Op::Round>),
    elementwise("frac", kFloats, [](X x) { return x - trunc(x); }),
    elementwise("reciprocal", kToFloat, [](X x) { return 1 / x; }),
    elementwise("sqrt", kToFloat, apply<Op::Sqrt>),
    elementwise("rsqrt", kToFloat, rsqrt),
    elementwise("exp", kToFloat, apply<Op::Exp>),
    elementwise("exp2", kToFloat, apply<Op::Exp2>),
    elementwise("expm1", kToFloat, apply<Op::Expm1>),
    elementwise("log", kToFloat, apply<Op::Log>),
    elementwise("log1p", kToFloat, apply<Op::Log1p>),
    elementwise("log2", kToFloat, apply<Op::Log2>),
    elementwise("log10", kToFloat, apply<Op::Log10>),
    elementwise("sin", kToFloat, apply<Op::Sin>),
    elementwise("cos", kToFloat, apply<Op::Cos>),
    elementwise("tan", kToFloat, apply<Op::Tan>),
    elementwise("asin", kToFloat, apply<Op::Asin>),
    elementwise("acos", kToFloat, apply<Op::Acos>),
    elementwise("atan", kToFloat, apply<Op::Atan>),
    elementwise("sinh", kToFloat, apply<Op::Sinh>),
    elementwise("cosh", kToFloat, apply<Op::Cosh>),
    elementwise("tanh", kToFloat, apply<Op::Tanh>),
    elementwise("asinh", kToFloat, apply<Op::Asinh>),
    elementwise("acosh", kToFloat, apply<Op::Acosh>),
    elementwise("atanh", kToFloat, apply<Op::Atanh>),
    elementwise("erf", kToFloat, apply<Op::Erf>),
    elementwise("erfc", kToFloat, apply<Op::Erfc>),
    elementwise("isnan", kAll, [](X x) { return isnan(x); }),
    elementwise("isinf", kAll,
                [](X x) { return equals_infinity(is_float(x.dtype) ? abs(x) : x, INFINITY); }),
    elementwise("isposinf", kAll, [](X x) { return equals_infinity(x, INFINITY); }),
    elementwise("isneginf", kAll, [](X x) { return equals_infinity(x, -INFINITY); }),
    elementwise("bitwise_not", kIntegers | kBools, [](X x) { return ~x; }),
    elementwise("logical_not logical_not_", kAll, [](X x) { return ~truth(x); }),
};

}  // namespace
}  // namespace tarry::ops
