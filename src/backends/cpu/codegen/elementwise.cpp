#include "backends/cpu/codegen/math.h"
#include "ir/philox.h"

namespace tarry::cpu {
namespace {

using ir::DType;
using ir::Op;

Reg as(Reg x, DType dtype) {
  x.dtype = dtype;
  return x;
}

Reg round_to(const Reg& x, DType dtype) {
  if (dtype == DType::F16) return from_stored(to_stored(as(x, dtype)), dtype);
  if (dtype != DType::BF16) return x;
  const Reg bits = conversion("bitcast", x, DType::I32);
  const Reg odd = instruction("and", instruction("lshr", bits, bits.like(16)), bits.like(1));
  const Reg rounded = instruction("and", bits + bits.like(0x7fff) + odd, bits.like(-0x10000));
  return conversion("bitcast", select(compare("uno", x, x), bits.like(0x7fc00000), rounded), dtype);
}

Reg less(const Reg& a, const Reg& b, const std::string& relation = "lt") {
  return compare((ir::is_float(a.dtype)      ? "o"
                  : ir::is_unsigned(a.dtype) ? "u"
                                             : "s") +
                     relation,
                 a, b);
}

Reg pick_if_less(const Reg& x, const Reg& y, const Reg& a, const Reg& b) {
  Reg picked = select(less(x, y), a, b);
  if (!ir::is_float(a.dtype)) return picked;
  // That is `b` if either is NaN. Setting all bits makes a NaN too, and is cheaper than a choice.
  const DType word = a.dtype == DType::F64 ? DType::I64 : DType::I32;
  const Reg bits = instruction("or", conversion("bitcast", picked, word),
                               conversion("sext", compare("uno", a, a), word));
  return conversion("bitcast", bits, a.dtype);
}

// The machine traps on x / 0 and on lowest / -1.
Reg divide_integers(Op op, const Reg& a, const Reg& b) {
  const bool is_signed = !ir::is_unsigned(a.dtype);
  const Reg minus_one =
      is_signed ? compare("eq", b, b.like(-1)) : a.writer->integer(0, DType::Bool, a.lanes);
  const Reg divisor =
      select(instruction("or", compare("eq", b, b.like(0)), minus_one), b.like(1), b);
  Reg quotient;
  if (a.lanes > 1 && a.dtype != DType::I64) {
    // Only floats divide in vectors. With bits to spare, they never round up to a whole number.
    const DType real = a.dtype == DType::I32 ? DType::F64 : DType::F32;
    const Reg ratio = instruction("fdiv", emit_cast(a, real), emit_cast(divisor, real));
    quotient = emit_cast(conversion("fptosi", ratio, DType::I32), a.dtype);
  } else {
    quotient = instruction(is_signed ? "sdiv" : "udiv", a, divisor);
  }
  return op == Op::Div ? select(minus_one, a.like(0) - a, quotient) : a - quotient * divisor;
}

// A count that is negative or too large shifts everything out.
Reg shift(Op op, const Reg& a, const Reg& count) {
  const int width = 8 * ir::size_of(a.dtype);
  const Reg in_range = compare("ult", count, count.like(width));
  if (op == Op::Shr && !ir::is_unsigned(a.dtype)) {
    return instruction("ashr", a, select(in_range, count, count.like(width - 1)));
  }
  return select(in_range, instruction(op == Op::Shl ? "shl" : "lshr", a, count), a.like(0));
}

// Both words stay in 64-bit lanes. Junk in their upper halves is ignored by the multiplication.
Reg philox(const Reg& counter, Reg key) {
  const Reg word = counter.like(0xffffffff), half = counter.like(32);
  Reg low = counter, high = instruction("lshr", counter, half);
  for (int round = 0; round < ir::kPhiloxRounds; ++round) {
    const Reg product = instruction("and", low, word) * counter.like(ir::kPhiloxMultiplier);
    low = instruction("xor", instruction("xor", instruction("lshr", product, half), high),
                      splat(key, counter.lanes));
    high = product;
    key = key + key.like(ir::kPhiloxKeyStep);
  }
  return instruction("or", instruction("shl", high, half), instruction("and", low, word));
}

Reg compute(Op op, const std::vector<Reg>& args) {
  const Reg& a = args[0];
  const Reg& b = args[args.size() > 1 ? 1 : 0];
  const bool real = ir::is_float(a.dtype), boolean = a.dtype == DType::Bool;
  Writer& writer = *a.writer;
  switch (op) {
    case Op::Copy: return a;
    case Op::Neg:
      return real ? writer.assign(a.dtype, a.lanes, "fneg " + a.typed()) : a.like(0) - a;
    case Op::Abs:
      return real ? writer.intrinsic("fabs", {a}) : select(less(a, a.like(0)), a.like(0) - a, a);
    case Op::Add: return boolean ? instruction("or", a, b) : a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return boolean ? instruction("and", a, b) : a * b;
    case Op::Div: return real ? instruction("fdiv", a, b) : divide_integers(op, a, b);
    case Op::Rem: return real ? emit_function(op, args) : divide_integers(op, a, b);
    case Op::Min: return pick_if_less(a, b, a, b);
    case Op::Max: return pick_if_less(b, a, a, b);
    case Op::And: return instruction("and", a, b);
    case Op::Or: return instruction("or", a, b);
    case Op::Xor: return instruction("xor", a, b);
    case Op::Shl:
    case Op::Shr: return shift(op, a, b);
    case Op::Eq: return compare(real ? "oeq" : "eq", a, b);
    case Op::Ne: return compare(real ? "une" : "ne", a, b);
    case Op::Lt: return less(a, b);
    case Op::Le: return less(a, b, "le");
    case Op::Select: return select(a, b, args[2]);
    case Op::Fma:
      if (real) return writer.intrinsic("fmuladd", args);
      return compute(Op::Add, {compute(Op::Mul, {a, b}), args[2]});
    case Op::Philox: return philox(a, b);
    default: return emit_function(op, args);
  }
}

bool needs_no_rounding(Op op) {
  return op == Op::Copy || op == Op::Neg || op == Op::Abs || op == Op::Min || op == Op::Max ||
         op == Op::Select || op == Op::CopySign;
}

}  // namespace

Reg emit_elementwise(Op op, DType dtype, const std::vector<Reg>& args) {
  if (op == Op::Cast) return emit_cast(args[0], dtype);
  const Reg result = compute(op, args);
  return needs_no_rounding(op) ? result : round_to(result, dtype);
}

Reg emit_combine(ir::Combine combine, const Reg& a, const Reg& b) {
  return combine == ir::Combine::Assign ? b : emit_elementwise(op_of(combine), a.dtype, {a, b});
}

Reg emit_cast(const Reg& x, DType dtype) {
  const DType from = x.dtype;
  if (from == dtype) return x;
  if (dtype == DType::Bool) return compute(Op::Ne, {x, x.like(0)});
  if (ir::is_half(dtype)) return round_to(emit_cast(x, DType::F32), dtype);
  if (ir::is_float(dtype)) {
    if (!ir::is_float(from))
      return conversion(ir::is_unsigned(from) ? "uitofp" : "sitofp", x, dtype);
    if (dtype == DType::F64) return conversion("fpext", x, dtype);
    return from == DType::F64 ? conversion("fptrunc", x, dtype) : as(x, dtype);
  }
  if (ir::is_float(from)) {
    // As eager does, through a wider integer, so that values out of range wrap.
    const DType wide = dtype == DType::I64 || dtype == DType::U8 ? DType::I64 : DType::I32;
    const Reg whole = conversion("fptosi", x, wide);
    return emit_cast(x.writer->assign(wide, x.lanes, "freeze " + whole.typed()), dtype);
  }
  if (from == DType::Bool || ir::size_of(dtype) > ir::size_of(from)) {
    return conversion(ir::is_unsigned(from) ? "zext" : "sext", x, dtype);
  }
  return ir::size_of(dtype) < ir::size_of(from) ? conversion("trunc", x, dtype) : as(x, dtype);
}

DType stored_type(DType dtype) {
  return dtype == DType::Bool ? DType::U8 : ir::is_half(dtype) ? DType::I16 : dtype;
}

Reg from_stored(const Reg& stored, DType dtype) {
  if (dtype == DType::BF16) {
    const Reg bits = conversion("zext", stored, DType::I32);
    return conversion("bitcast", instruction("shl", bits, bits.like(16)), dtype);
  }
  if (dtype != DType::F16) return emit_cast(stored, dtype);
  const std::string half = vector_of("half", stored.lanes);
  const std::string narrow = stored.writer->assign("bitcast " + stored.typed() + " to " + half);
  return stored.writer->assign(
      dtype, stored.lanes,
      "fpext " + half + " " + narrow + " to " + register_type(dtype, stored.lanes));
}

Reg to_stored(const Reg& x) {
  if (x.dtype == DType::BF16) {
    const Reg bits = conversion("bitcast", x, DType::I32);
    return conversion("trunc", instruction("lshr", bits, bits.like(16)), DType::I16);
  }
  if (x.dtype != DType::F16) return emit_cast(x, stored_type(x.dtype));
  const std::string half = vector_of("half", x.lanes);
  const std::string narrow = x.writer->assign("fptrunc " + x.typed() + " to " + half);
  return x.writer->assign(
      DType::I16, x.lanes,
      "bitcast " + half + " " + narrow + " to " + register_type(DType::I16, x.lanes));
}

}  // namespace tarry::cpu
