#include <cmath>
#include <map>

#include "backends/pjrt/stablehlo/primitives.h"
#include "ir/error.h"

namespace tarry::pjrt {
namespace {

using ir::Combine;
using ir::Op;

// These ops mean the same in StableHLO or CHLO. Plugins expand those of CHLO themselves.
const char* equivalent_of(Op op) {
  static const std::map<Op, const char*> kEquivalents = {{Op::Exp, "exponential"},
                                                         {Op::Expm1, "exponential_minus_one"},
                                                         {Op::Log, "log"},
                                                         {Op::Log1p, "log_plus_one"},
                                                         {Op::Sin, "sine"},
                                                         {Op::Cos, "cosine"},
                                                         {Op::Tan, "chlo.tan"},
                                                         {Op::Asin, "chlo.asin"},
                                                         {Op::Acos, "chlo.acos"},
                                                         {Op::Atan, "chlo.atan"},
                                                         {Op::Sinh, "chlo.sinh"},
                                                         {Op::Cosh, "chlo.cosh"},
                                                         {Op::Tanh, "tanh"},
                                                         {Op::Asinh, "chlo.asinh"},
                                                         {Op::Acosh, "chlo.acosh"},
                                                         {Op::Atanh, "chlo.atanh"},
                                                         {Op::Erf, "chlo.erf"},
                                                         {Op::Erfc, "chlo.erfc"},
                                                         {Op::Sqrt, "sqrt"},
                                                         {Op::Floor, "floor"},
                                                         {Op::Ceil, "ceil"},
                                                         {Op::Round, "round_nearest_even"},
                                                         {Op::Neg, "negate"},
                                                         {Op::Abs, "abs"},
                                                         {Op::Sub, "subtract"},
                                                         {Op::Div, "divide"},
                                                         {Op::Rem, "remainder"},
                                                         {Op::Pow, "power"},
                                                         {Op::Atan2, "atan2"},
                                                         {Op::And, "and"},
                                                         {Op::Or, "or"},
                                                         {Op::Xor, "xor"},
                                                         {Op::Shl, "shift_left"},
                                                         {Op::Shr, "shift_right_arithmetic"}};
  const auto found = kEquivalents.find(op);
  if (found == kEquivalents.end()) ir::fail("no StableHLO for " + std::string(ir::name_of(op)));
  return found->second;
}

Tensor cast(const Tensor& x, DType dtype) {
  if (ir::is_half(dtype)) return convert(convert(x, DType::F32), dtype);
  if (!ir::is_float(x.dtype) || !ir::is_integer(dtype)) return convert(x, dtype);
  // As eager does, through a wider integer, so that values out of range wrap.
  const bool long_way = dtype == DType::I64 || dtype == DType::U8;
  return convert(convert(x, long_way ? DType::I64 : DType::I32), dtype);
}

Tensor extreme(Combine combine, const Tensor& a, const Tensor& b) {
  Tensor result = pointwise(op_of(combine, a.dtype), {a, b});
  if (!result.constant || !ir::is_float(a.dtype)) return result;
  // XLA loses NaNs when it folds this op.
  return select(compare("NE", a, a), a, select(compare("NE", b, b), b, result));
}

Tensor copy_sign(const Tensor& magnitude, const Tensor& sign) {
  const DType word = sign.dtype == DType::F64 ? DType::I64 : DType::I32;
  const Tensor bits = sign.writer->op("bitcast_convert", {sign}, word, sign.dims);
  const Tensor size = pointwise("abs", {magnitude});
  return select(compare("LT", bits, bits.like(0)), pointwise("negate", {size}), size);
}

// This is exact at the powers of the base, where a quotient of logarithms may fall just short.
Tensor logarithm(const Tensor& x, double base) {
  const Tensor quotient = pointwise("log", {x}) * x.like(1 / std::log(base));
  const Tensor nearest = pointwise("round_nearest_even", {quotient});
  return select(compare("EQ", pointwise("power", {x.like(base), nearest}), x), nearest, quotient);
}

// XLA's own integer power looks at only six bits of the exponent.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  const Tensor zero = base.like(0), one = base.like(1);
  const bool is_signed = !ir::is_unsigned(base.dtype);
  Tensor result = one, square = base;
  for (int bit = 0; bit < 8 * ir::size_of(base.dtype) - int{is_signed}; ++bit) {
    result = result * select(compare("NE", shift_down(exponent, bit) & one, zero), square, one);
    square = square * square;
  }
  if (!is_signed) return result;
  const Tensor vanishes =
      compare("LT", exponent, zero) & compare("NE", pointwise("abs", {base}), one);
  return select(vanishes, zero, result);
}

Tensor compute(Op op, const Tensors& in) {
  const Tensor &a = in[0], &b = in[in.size() > 1 ? 1 : 0];
  const bool is_unsigned = ir::is_unsigned(a.dtype);
  switch (op) {
    case Op::Add: return pointwise(op_of(Combine::Sum, a.dtype), in);
    case Op::Mul: return pointwise(op_of(Combine::Product, a.dtype), in);
    case Op::Min: return extreme(Combine::Min, a, b);
    case Op::Max: return extreme(Combine::Max, a, b);
    case Op::Fma: return compute(Op::Add, {compute(Op::Mul, {a, b}), in[2]});
    case Op::Eq: return compare("EQ", a, b);
    case Op::Ne: return compare("NE", a, b);
    case Op::Lt: return compare("LT", a, b);
    case Op::Le: return compare("LE", a, b);
    case Op::Exp2: return pointwise("power", {a.like(2), a});
    case Op::Log2: return logarithm(a, 2);
    case Op::Log10: return logarithm(a, 10);
    case Op::Trunc:
      return select(compare("LT", a, a.like(0)), pointwise("ceil", in), pointwise("floor", in));
    case Op::CopySign: return copy_sign(a, b);
    default: break;
  }
  if (op == Op::Abs && is_unsigned) return a;
  if (op == Op::Shr && is_unsigned) return pointwise("shift_right_logical", in);
  if ((op == Op::Div || op == Op::Rem) && !ir::is_float(a.dtype)) {
    return pointwise(equivalent_of(op), {a, select(compare("EQ", b, b.like(0)), b.like(1), b)});
  }
  if (op == Op::Pow && !ir::is_float(a.dtype)) return integer_power(a, b);
  return pointwise(equivalent_of(op), in);
}

}  // namespace

Tensor elementwise(Op op, DType dtype, Tensors in) {
  if (op == Op::Copy) return in[0];
  if (op == Op::Cast) return cast(in[0], dtype);
  if (op == Op::Select) return pointwise("select", in);
  for (Tensor& x : in) x = widen(x);
  return convert(compute(op, in), dtype);
}

// A quotient of float32s is too far from a tie for two roundings in float64 to matter. A plain
// division in float64 would not do, as LLVM turns it back into one in float32.
Tensor exact_quotient(const Tensor& a, const Tensor& b) {
  const Tensor divisor = convert(b, DType::F64);
  return convert(convert(a, DType::F64) * (divisor.like(1) / divisor), DType::F32);
}

}  // namespace tarry::pjrt
