// Math functions. Those that are common in models are inlined polynomials, within a few ulp in
// float32. The rest call Sleef, where libtorch exports it, or else the C library, lane by lane.
#include <dlfcn.h>

#include <algorithm>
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
constexpr double kLn2High = 0.693359375, kLn2Low = std::numbers::ln2 - kLn2High;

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
Reg polynomial(const Reg& x, std::initializer_list<double> coefficients) {
  auto c = std::rbegin(coefficients);
  Reg sum = x.like(*c);
  while (++c != std::rend(coefficients)) sum = fma(sum, x, x.like(*c));
  return sum;
}

Reg power_of_two(const Reg& n) {
  return conversion("bitcast", instruction("shl", n + n.like(127), n.like(23)), DType::F32);
}

// e^x = 2^exponent * (1 + fraction)
struct Exponential {
  Reg exponent, fraction;
};

// Adding it leaves the nearest integer in the low bits.
constexpr double kRounder = 0x1.8p23;

// `shifted` is n + kRounder, and `r` is x - n ln 2.
Exponential exponential_of(const Reg& shifted, const Reg& r) {
  // A minimax fit of (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2.
  const Reg rest =
      polynomial(r, {0.49999997, 0.166665435, 0.0416672006, 0.00836651865, 0.00138825213});
  const Reg bits = conversion("bitcast", shifted, DType::I32);
  return {bits - bits.like(0x4b400000), fma(r * r, rest, r)};
}

Exponential split_exponential(const Reg& x) {
  const Reg shifted = fma(x, x.like(std::numbers::log2e), x.like(kRounder));
  const Reg n = shifted - x.like(kRounder);
  return exponential_of(shifted, fma(n, x.like(-kLn2Low), fma(n, x.like(-kLn2High), x)));
}

Exponential split_power_of_two(const Reg& x) {
  const Reg shifted = x + x.like(kRounder);
  return exponential_of(shifted, (x - (shifted - x.like(kRounder))) * x.like(std::numbers::ln2));
}

// The result is zero below `lowest`, and infinite at `highest`.
Reg exp(const Reg& x, Exponential (*split)(const Reg&), double lowest, double highest) {
  // Masked scores are common, and computing their zeros through denormals is slow.
  const Reg vanishes = below(x, lowest);
  const auto [n, fraction] = split(select(vanishes, x.like(0), at_most(x, highest)));
  // The scale is split in two factors, as 2^n alone may be out of range when the result is not.
  const Reg half = instruction("ashr", n, n.like(1));
  const Reg first = power_of_two(half);
  return select(vanishes, x.like(0), fma(fraction, first, first) * power_of_two(n - half));
}

Reg expm1(const Reg& x) {
  const auto [n, fraction] = split_exponential(at_least(at_most(x, 89), -30));
  const Reg half_scale = power_of_two(n - n.like(1));
  return select(below(abs(x), 0x1p-25), x,
                fma(half_scale, fraction, half_scale - x.like(0.5)) * x.like(2));
}

Reg tanh(const Reg& x) {
  const Reg magnitude = at_most(abs(x), 10);
  const auto [n, fraction] = split_exponential(magnitude + magnitude);
  const Reg scale = power_of_two(n);
  const Reg grown = fma(scale, fraction, scale - x.like(1));
  return x.writer->intrinsic("copysign", {instruction("fdiv", grown, grown + x.like(2)), x});
}

// x = 2^exponent * (1 + fraction), with 1 + fraction between the roots of 1/2 and 2.
Exponential split_logarithm(const Reg& x) {
  constexpr int kRootHalfBits = 0x3f3504f3;
  const Reg denormal = below(x, 0x1p-126);
  const Reg bits = conversion("bitcast", select(denormal, x * x.like(0x1p24), x), DType::I32);
  const Reg n = instruction("ashr", bits - bits.like(kRootHalfBits), bits.like(23));
  const Reg f =
      conversion("bitcast", bits - instruction("shl", n, n.like(23)), DType::F32) - x.like(1);
  return {select(denormal, n - n.like(24), n), f};
}

Reg log(const Reg& x) {
  const auto [exponent, f] = split_logarithm(x);
  const Reg e = conversion("sitofp", exponent, DType::F32);
  // log(1 + f) = 2 atanh(s) = f - s * (f - tail), where the tail is the series from s^2 on.
  const Reg s = instruction("fdiv", f, f + x.like(2)), z = s * s;
  const Reg small =
      fma(s, fma(z, polynomial(z, {2. / 3, 2. / 5, 2. / 7, 2. / 9}), x.like(0) - f), f);
  const Reg result = fma(e, x.like(kLn2High), fma(e, x.like(kLn2Low), small));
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
  constexpr double kSaturated = 3.92;  // from here on, erf rounds to 1
  const Reg t = abs(x), z = t * t;
  // A rational minimax fit of erf(t) / t.
  const Reg p = polynomial(
      z, {1.12837915, 0.19040705, 0.052748805, 0.00376564328, 0.000284883543, 2.05008571e-06});
  const Reg q =
      polynomial(z, {1, 0.502076595, 0.114109357, 0.0149692691, 0.00116254232, 3.80917416e-05});
  const Reg magnitude = select(compare("oge", t, x.like(kSaturated)), x.like(1),
                               at_most(instruction("fdiv", t * p, q), 1));
  return x.writer->intrinsic("copysign", {magnitude, x});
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
  if (op == Op::Asinh || op == Op::Acosh || op == Op::Log1p) return 1e18;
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

// 2^(y log2 x) in float64, whose spare bits absorb the error that the product magnifies.
Reg pow(const Reg& x, const Reg& y) {
  const auto [exponent, fraction] = split_logarithm(x);
  const Reg f = emit_cast(fraction, DType::F64), s = instruction("fdiv", f, f + f.like(2));
  const Reg series = polynomial(s * s, {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13});
  const Reg logarithm =
      fma(s * f.like(2 * std::numbers::log2e), series, emit_cast(exponent, DType::F64));
  const Reg t = at_least(at_most(logarithm * emit_cast(y, DType::F64), 200), -200);
  const Reg shifted = t + t.like(0x1.8p52 + 1023);
  const Reg r = (t - (shifted - t.like(0x1.8p52 + 1023))) * t.like(std::numbers::ln2);
  const Reg bits = conversion("bitcast", shifted, DType::I64);
  const Reg scale = conversion("bitcast", instruction("shl", bits, bits.like(52)), DType::F64);
  const Reg power =
      polynomial(r, {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320});
  const Reg is_finite = instruction("and", below(x, kInfinity), below(abs(y), kInfinity));
  return mended(emit_cast(power * scale, x.dtype),
                instruction("and", compare("ogt", x, x.like(0)), is_finite),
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
  if (x.dtype == DType::F64) return call_library(op, args);
  switch (op) {
    case Op::Exp: return exp(x, split_exponential, -103.98, 89);
    case Op::Exp2: return exp(x, split_power_of_two, -150.01, 129);
    case Op::Log1p: return log1p(x);
    case Op::Pow: return pow(x, args[1]);
    case Op::Expm1: return expm1(x);
    case Op::Tanh: return tanh(x);
    case Op::Log: return log(x);
    case Op::Erf: return erf(x);
    default: return call_library(op, args);
  }
}

void* find_function(const std::string& name) {
  if (name == kIntegerPower) return reinterpret_cast<void*>(&ir::integer_power);
  static void* const libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(name.starts_with("Sleef_") && libtorch != nullptr ? libtorch : RTLD_DEFAULT,
               name.c_str());
}

}  // namespace tarry::cpu
