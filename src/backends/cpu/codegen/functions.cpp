// Math functions. Those that are common in models are inlined polynomials, within a few ulp.
// The rest call Sleef, where libtorch exports it, or else the C library, lane by lane.
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/codegen/math.h"
#include "backends/cpu/machine/isa.h"
#include "ir/element.h"

namespace tarry::cpu {
namespace {

using ir::DType;
using ir::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr const char* kIntegerPower = "tarry_integer_power";
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375, kLn2Low = -2.1219444005469058e-4;

Reg fma(const Reg& a, const Reg& b, const Reg& c) {
  return a.writer->intrinsic("fmuladd", {a, b, c});
}
Reg abs(const Reg& x) { return x.writer->intrinsic("fabs", {x}); }
Reg below(const Reg& x, double bound) { return compare("olt", x, x.like(bound)); }
// These two let NaN through.
Reg at_most(const Reg& x, double bound) {
  return select(compare("olt", x.like(bound), x), x.like(bound), x);
}
Reg at_least(const Reg& x, double bound) { return select(below(x, bound), x.like(bound), x); }

// Coefficients come lowest power first.
Reg polynomial(const Reg& x, const std::vector<double>& coefficients) {
  auto c = std::rbegin(coefficients);
  Reg sum = x.like(*c);
  while (++c != std::rend(coefficients)) sum = fma(sum, x, x.like(*c));
  return sum;
}

// The constants of a floating-point type. Exponents are held in 32 bits for both.
struct Format {
  explicit Format(const Reg& x) : is_double(x.dtype == DType::F64) {}

  // Adding it leaves the nearest integer in the low bits.
  double rounder() const { return std::ldexp(1.5, fraction_bits); }
  Reg bits_of(const Reg& x) const { return conversion("bitcast", x, word); }
  Reg from_bits(const Reg& bits) const { return conversion("bitcast", bits, real); }
  Reg in_exponent(const Reg& n) const {
    const Reg wide = is_double ? conversion("zext", n, word) : n;
    return instruction("shl", wide, wide.like(fraction_bits));
  }
  Reg power_of_two(const Reg& n) const { return from_bits(in_exponent(n + n.like(bias))); }

  bool is_double;
  DType real = is_double ? DType::F64 : DType::F32, word = is_double ? DType::I64 : DType::I32;
  int fraction_bits = is_double ? 52 : 23, bias = is_double ? 1023 : 127;
};

// 1 / first!, and so on up to 1 / last!.
std::vector<double> exp_series(int first, int last) {
  std::vector<double> terms;
  for (int64_t i = 0, factorial = 1; i <= last; factorial *= ++i) {
    if (i >= first) terms.push_back(1 / static_cast<double>(factorial));
  }
  return terms;
}

// The terms of (2 atanh(s) - 2 s) / s^3, in powers of s^2.
std::vector<double> atanh_series(int count) {
  std::vector<double> terms;
  for (int i = 0; i < count; ++i) terms.push_back(2. / (2 * i + 3));
  return terms;
}

// A number as 2^exponent * (1 + fraction).
struct Exponential {
  Reg exponent, fraction;
};

// `shifted` is n plus the rounder, and `r` is x - n ln 2.
Exponential exponential_of(const Reg& shifted, const Reg& r) {
  const Format format(r);
  // (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2. For floats it is a minimax fit.
  const Reg rest =
      format.is_double
          ? polynomial(r, exp_series(2, 13))
          : polynomial(r, {0.49999997, 0.166665435, 0.0416672006, 0.00836651865, 0.00138825213});
  const Reg bits = emit_cast(format.bits_of(shifted), DType::I32);
  return {format.is_double ? bits : bits - bits.like(0x4b400000), fma(r * r, rest, r)};
}

Exponential split_exponential(const Reg& x) {
  const Reg rounder = x.like(Format(x).rounder());
  const Reg shifted = fma(x, x.like(std::numbers::log2e), rounder), n = shifted - rounder;
  return exponential_of(shifted, fma(n, x.like(-kLn2Low), fma(n, x.like(-kLn2High), x)));
}

Exponential split_power_of_two(const Reg& x) {
  const Reg rounder = x.like(Format(x).rounder()), shifted = x + rounder;
  return exponential_of(shifted, (x - (shifted - rounder)) * x.like(std::numbers::ln2));
}

// `unit` is the argument that doubles the result.
Reg exp(const Reg& x, Exponential (*split)(const Reg&), double unit) {
  const Format format(x);
  // Masked scores are common, and computing their zeros through denormals is slow.
  const Reg vanishes = below(x, -(format.bias + format.fraction_bits + 0.01) * unit);
  const auto [n, fraction] =
      split(select(vanishes, x.like(0), at_most(x, (format.bias + 2) * unit)));
  // The scale is split in two factors, as 2^n alone may be out of range when the result is not.
  const Reg half = instruction("ashr", n, n.like(1));
  const Reg first = format.power_of_two(half);
  return select(vanishes, x.like(0), fma(fraction, first, first) * format.power_of_two(n - half));
}

Reg expm1(const Reg& x) {
  const Format format(x);
  const auto [n, fraction] =
      split_exponential(at_least(at_most(x, (format.bias + 1.4) * std::numbers::ln2), -40));
  const Reg half_scale = format.power_of_two(n - n.like(1));
  return select(below(abs(x), std::ldexp(0.25, -format.fraction_bits)), x,
                fma(half_scale, fraction, half_scale - x.like(0.5)) * x.like(2));
}

Reg tanh(const Reg& x) {
  const Reg magnitude = at_most(abs(x), 20);
  const auto [n, fraction] = split_exponential(magnitude + magnitude);
  const Reg scale = Format(x).power_of_two(n);
  const Reg grown = fma(scale, fraction, scale - x.like(1));
  return x.writer->intrinsic("copysign", {instruction("fdiv", grown, grown + x.like(2)), x});
}

// 1 + fraction lies between the roots of 1/2 and 2.
Exponential split_logarithm(const Reg& x) {
  const Format format(x);
  const int lift = format.fraction_bits + 1, low_bits = format.is_double ? 32 : 0;
  const Reg denormal = below(x, std::ldexp(1, 1 - format.bias));
  const Reg bits = format.bits_of(select(denormal, x * x.like(std::ldexp(1, lift)), x));
  const Reg high = emit_cast(instruction("lshr", bits, bits.like(low_bits)), DType::I32);
  const Reg root_half = high.like(format.is_double ? 0x3fe6a09e : 0x3f3504f3);
  const Reg n = instruction("ashr", high - root_half, high.like(format.fraction_bits - low_bits));
  return {select(denormal, n - n.like(lift), n),
          format.from_bits(bits - format.in_exponent(n)) - x.like(1)};
}

Reg log(const Reg& x, bool binary = false) {
  const auto [exponent, f] = split_logarithm(x);
  const Reg e = conversion("sitofp", exponent, x.dtype);
  // log(1 + f) = 2 atanh(s) = f - s * (f - tail), where the tail is the series from s^2 on.
  const Reg s = instruction("fdiv", f, f + x.like(2)), z = s * s;
  const Reg tail = polynomial(z, atanh_series(x.dtype == DType::F64 ? 10 : 4));
  const Reg small = fma(s, fma(z, tail, x.like(0) - f), f);
  const Reg result = binary ? fma(small, x.like(std::numbers::log2e), e)
                            : fma(e, x.like(kLn2High), fma(e, x.like(kLn2Low), small));
  const Reg special = select(compare("oeq", x, x.like(0)), x.like(-kInfinity),
                             x.like(std::numeric_limits<double>::quiet_NaN()));
  return select(compare("ole", x, x.like(0)), special, select(below(x, kInfinity), result, x));
}

// The quotient makes up for the rounding of 1 + x.
Reg log1p(const Reg& x) {
  const Reg sum = x + x.like(1), kept = sum - x.like(1);
  const Reg result = log(sum) * instruction("fdiv", x, kept);
  return select(compare("oeq", kept, x.like(0)), x, select(below(x, kInfinity), result, x));
}

Reg erf(const Reg& x) {
  constexpr double kSaturated = 4.1;  // erf rounds to 1 before this, and the fit exceeds 1 here
  const Reg t = at_least(at_most(x, kSaturated), -kSaturated), z = t * t;
  // A rational minimax fit of erf(t) / t.
  const Reg p = polynomial(
      z, {1.12837915, 0.19040705, 0.052748805, 0.00376564328, 0.000284883543, 2.05008571e-06});
  const Reg q =
      polynomial(z, {1, 0.502076595, 0.114109357, 0.0149692691, 0.00116254232, 3.80917416e-05});
  return at_least(at_most(instruction("fdiv", t * p, q), 1), -1);
}

// Calls a function that takes `width` lanes, once for each piece of the vector.
Reg call_in_pieces(const std::string& function, int width, const std::vector<Reg>& args) {
  const Reg& first = args[0];
  if (first.lanes == width) return first.writer->call(function, args);
  const int half = first.lanes / 2;
  std::vector<Reg> halves;
  for (int start : {0, half}) {
    std::vector<Reg> pieces;
    pieces.reserve(args.size());
    for (const Reg& arg : args) pieces.push_back(lanes_of(arg, arg, start, half));
    const Reg result = call_in_pieces(function, width, pieces);
    halves.push_back(half == 1 ? splat(result, 2) : result);
  }
  return lanes_of(halves[0], halves[1], half == 1 ? 1 : 0, first.lanes);
}

Reg call_c_library(Op op, const std::vector<Reg>& args) {
  return call_in_pieces(std::string(ir::name_of(op)) + (args[0].dtype == DType::F64 ? "" : "f"), 1,
                        args);
}

// Keeps the lanes of `fast` for which it `holds`. `general` runs only if there are others.
Reg mended(const Reg& fast, const Reg& holds, const std::function<Reg()>& general) {
  return branch(
      all_of(holds), [&] { return fast; }, [&] { return select(holds, fast, general()); });
}

// Beyond these magnitudes, Sleef overflows or underflows early.
double sleef_limit(Op op) {
  if (op == Op::Sinh || op == Op::Cosh) return 88;
  if (op == Op::Asinh || op == Op::Acosh) return 1e18;
  return op == Op::Erfc ? 9 : kInfinity;
}

Reg call_library(Op op, const std::vector<Reg>& args) {
  const Reg& x = args[0];
  const bool doubles = x.dtype == DType::F64;
  const int width = std::min(x.lanes, vector_lanes() / (doubles ? 2 : 1));
  const std::string sleef = "Sleef_" + std::string(ir::name_of(op)) + (doubles ? "d" : "f") +
                            std::to_string(width) + (op == Op::Erfc ? "_u15" : "_u10");
  if (width == 1 || find_function(sleef) == nullptr) return call_c_library(op, args);
  Reg result = call_in_pieces(sleef, width, args);
  if (sleef_limit(op) == kInfinity) return result;
  return mended(result, below(abs(x), sleef_limit(op)), [&] { return call_c_library(op, args); });
}

// While the quotient is an exact integer, one FMA gives the exact remainder, or that less the
// divisor if the division has rounded up.
Reg fmod(const Reg& x, const Reg& y) {
  Writer& out = *x.writer;
  const Reg a = abs(x), b = abs(y), quotient = out.intrinsic("trunc", {instruction("fdiv", a, b)});
  const Reg rest = out.intrinsic("fma", {x.like(0) - quotient, b, a});
  const Reg fast = out.intrinsic("copysign", {select(below(rest, 0), rest + b, rest), x});
  const Reg is_exact = instruction("and", below(quotient, x.dtype == DType::F64 ? 0x1p52 : 0x1p23),
                                   below(b, kInfinity));
  return mended(fast, is_exact, [&] { return call_c_library(Op::Rem, {x, y}); });
}

// The argument is reduced in float64 to r, within a quarter turn of a zero of the function.
Reg sine_or_cosine(Op op, const Reg& x) {
  constexpr double kPiHigh = 0x1.921fb544p1, kPiLow = 0x1.0b4611a626331p-33, kLargest = 0x1p20;
  const Reg wide = emit_cast(x, DType::F64), rounder = wide.like(Format(wide).rounder());
  const Reg phase = wide.like(op == Op::Cos ? 0.5 : 0);
  const Reg shifted = fma(wide, wide.like(std::numbers::inv_pi), phase) + rounder;
  const Reg n = shifted - rounder - phase;
  const Reg r = fma(n, n.like(-kPiLow), fma(n, n.like(-kPiHigh), wide));
  // A minimax fit of sin(r) / r.
  const Reg sine = emit_cast(r * polynomial(r * r, {1, -0.166666595504, 0.00833306624579,
                                                    -0.000198096028838, 2.60578060267e-06}),
                             x.dtype);
  const Reg halves = emit_cast(Format(wide).bits_of(shifted), DType::I32);
  const Format format(x);
  const Reg fast = format.from_bits(
      instruction("xor", format.bits_of(sine), instruction("shl", halves, halves.like(31))));
  // The reduction loses the sign of a zero.
  const Reg signed_zero = op == Op::Sin ? select(compare("oeq", x, x.like(0)), x, fast) : fast;
  return mended(signed_zero, below(abs(x), kLargest), [&] { return call_library(op, {x}); });
}

// 2^(y log2 |x|) in float64, whose spare bits absorb the error that the product magnifies.
Reg pow(const Reg& x, const Reg& y) {
  Writer& out = *x.writer;
  const auto [exponent, fraction] = split_logarithm(abs(x));
  const Reg f = emit_cast(fraction, DType::F64), s = instruction("fdiv", f, f + f.like(2));
  const Reg series = fma(s * s, polynomial(s * s, atanh_series(6)), s.like(2));
  const Reg logarithm =
      fma(s * f.like(std::numbers::log2e), series, emit_cast(exponent, DType::F64));
  const Reg t = at_least(at_most(logarithm * emit_cast(y, DType::F64), 200), -200);
  const Reg shifted = t + t.like(0x1.8p52 + 1023);
  const Reg r = (t - (shifted - t.like(0x1.8p52 + 1023))) * t.like(std::numbers::ln2);
  const Reg bits = conversion("bitcast", shifted, DType::I64);
  const Reg scale = conversion("bitcast", instruction("shl", bits, bits.like(52)), DType::F64);
  const Reg is_zero = compare("oeq", x, x.like(0));
  const Reg power =
      select(is_zero, x.like(0), emit_cast(polynomial(r, exp_series(0, 8)) * scale, x.dtype));
  const auto is_whole = [&](const Reg& z) {
    return compare("oeq", out.intrinsic("trunc", {z}), z);
  };
  const Reg whole = is_whole(y), is_odd = select(is_whole(y * y.like(0.5)), whole.like(0), whole);
  const Reg is_finite = instruction("and", below(abs(x), kInfinity), below(abs(y), kInfinity));
  const Reg is_plain = select(is_zero, compare("ogt", y, y.like(0)),
                              instruction("or", compare("ogt", x, x.like(0)), whole));
  return mended(select(is_odd, out.intrinsic("copysign", {power, x}), power),
                instruction("and", is_plain, is_finite),
                [&] { return call_library(Op::Pow, {x, y}); });
}

}  // namespace

Reg emit_function(Op op, const std::vector<Reg>& args) {
  const Reg& x = args[0];
  if (op == Op::Pow && !ir::is_float(x.dtype)) {
    return emit_cast(call_in_pieces(kIntegerPower, 1,
                                    {emit_cast(x, DType::I64), emit_cast(args[1], DType::I64)}),
                     x.dtype);
  }
  if (op == Op::Round) return x.writer->intrinsic("roundeven", args);
  if (op == Op::Sqrt || op == Op::Floor || op == Op::Ceil || op == Op::Trunc ||
      op == Op::CopySign) {
    return x.writer->intrinsic(std::string(ir::name_of(op)), args);
  }
  if (op == Op::Rem) return fmod(x, args[1]);
  switch (op) {
    case Op::Exp: return exp(x, split_exponential, std::numbers::ln2);
    case Op::Exp2: return exp(x, split_power_of_two, 1);
    case Op::Expm1: return expm1(x);
    case Op::Tanh: return tanh(x);
    case Op::Log: return log(x);
    case Op::Log2: return log(x, true);
    case Op::Log1p: return log1p(x);
    default: break;
  }
  if (x.dtype == DType::F64) return call_library(op, args);
  if (op == Op::Sin || op == Op::Cos) return sine_or_cosine(op, x);
  return op == Op::Pow ? pow(x, args[1]) : op == Op::Erf ? erf(x) : call_library(op, args);
}

void* find_function(const std::string& name) {
  if (name == kIntegerPower) return reinterpret_cast<void*>(&ir::integer_power);
  static void* const libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(name.starts_with("Sleef_") && libtorch != nullptr ? libtorch : RTLD_DEFAULT,
               name.c_str());
}

}  // namespace tarry::cpu
