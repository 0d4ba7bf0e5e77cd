// Random fills and dropout. An element's bits depend only on the op's stream and on its position.
#include <cmath>
#include <numbers>

#include "ir/library/scan.h"
#include "ir/library/sort.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

int digits_of(DType dtype) {
  return dtype == DType::F64 ? 53 : dtype == DType::F32 ? 24 : dtype == DType::F16 ? 11 : 8;
}

// Uniform in [0, 1), from the low bits, on a grid that `dtype` holds exactly.
Value unit_interval(X bits, DType dtype) {
  const int digits = digits_of(dtype);
  const Value kept = bits & integer_constant((int64_t{1} << digits) - 1);
  return cast(dtype == DType::F64 ? kept : cast(kept, DType::I32), math_type(dtype)) *
         std::ldexp(1.0, -digits);
}

Value probability(const Args& a, int i) {
  require(a[i].sample() >= 0 && a[i].sample() <= 1);
  return a.scalar(i, DType::F64);
}

// True with probability `p`.
Value coin(X bits, X p) {
  const Value threshold = cast(minimum(p * 0x1p32 - 0x1p31, INT32_MAX), DType::I32);
  return (cast(bits, DType::I32) < threshold) | (p == 1);
}

Results uniform(const Args& a) {
  const DType dtype = a.dtype(0);
  require(is_float(dtype) && a[1].sample() <= a[2].sample());
  require(a[2].sample() - a[1].sample() <= (dtype == DType::F16 ? 65504 : 1e38),
          "the range is too wide");
  const Value from = a.scalar(1, dtype), to = a.scalar(2, dtype);
  const Value x = cast(
      fma(unit_interval(a.random_bits(a.shape(0)), dtype), widen(to) - widen(from), widen(from)),
      dtype);
  return where(x < to, x, from);
}

// Draws by the Box-Muller transform. The arguments are (self, mean, std).
Value gaussian(const Args& a) {
  const DType dtype = math_type(a.dtype(0));
  require(is_float(dtype) && a[2].sample() >= 0);
  const Value bits = a.random_bits(a.shape(0));
  const Value more =
      dtype == DType::F64 ? ir::elementwise(Op::Philox, {bits, a.random_key()}) : bits >> 32;
  const Value radius = sqrt(-2 * log(1 - unit_interval(bits, dtype)));
  return fma(radius * cos(2 * std::numbers::pi * unit_interval(more, dtype)), a.scalar(2, dtype),
             a.scalar(1, dtype));
}

Results log_normal(const Args& a) {
  require(a[2].sample() > 0);
  return cast(exp(gaussian(a)), a.dtype(0));
}

// Uniform in (0, 1), in float64 so that the tails of what is made from it are long.
Value open_interval(const Args& a) {
  return maximum(unit_interval(a.random_bits(a.shape(0)), DType::F64), 0x1p-54);
}

Results exponential(const Args& a) {
  require(is_float(a.dtype(0)) && a[1].sample() > 0);
  return cast(-log(open_interval(a)) / a.scalar(1, DType::F64), a.dtype(0));
}

Results cauchy(const Args& a) {
  require(is_float(a.dtype(0)) && a[2].sample() > 0);
  return cast(fma(tan(std::numbers::pi * (open_interval(a) - 0.5)), a.scalar(2, DType::F64),
                  a.scalar(1, DType::F64)),
              a.dtype(0));
}

Results geometric(const Args& a) {
  a.require_dtype(0, a.dtype(0) != DType::Bool);
  require(a[1].sample() > 0 && !a.equals(1, 1));
  return cast(ceil(log(open_interval(a)) / log1p(-probability(a, 1))), a.dtype(0));
}

// In [from, to), where `dtype` holds all of those exactly.
Value random_integers(const Args& a, Int from, Int to) {
  const DType dtype = a.dtype(0);
  // Up to here, the bias of taking a remainder of 63 bits cannot be measured.
  const int64_t limit = int64_t{1} << (is_float(dtype) ? std::min(digits_of(dtype), 40) : 40);
  require(from < to && (is_float(dtype) || (from >= lowest(dtype) && to - 1 <= highest(dtype))));
  require(from >= -limit && to <= limit, "the bounds are too large");
  const Value bits = a.random_bits(a.shape(0)) & integer_constant(INT64_MAX);
  return cast(bits % size_value(to - from) + size_value(from), dtype);
}

Results bernoulli(const Args& a) {
  const Value given = cast(expand(a.floats(1), a.shape(0)), DType::F64);
  const Value p =
      checked(given, ~((given >= 0) & (given <= 1)),
              {CheckInfo::Error::Runtime,
               "Expected p_in >= 0 && p_in <= 1 to be true, but got false. (in bernoulli)"});
  return cast(coin(a.random_bits(a.shape(0)), p), a.dtype(0));
}

// A race: each category waits for an exponential time at its own rate, and the first ones win.
Value draw_distinct(const Args& a, X rates, Int count) {
  const int last = rates.rank() - 1;
  const Value speeds = rates / -log(open_interval(a));
  return count == 1 ? position_of(amax(speeds, {last}), speeds, {last})
                    : slice(sort(kStableSort, speeds, last, true)[1], last, 0, count);
}

// Each category has a stretch of a line as long as its rate, and each sample is a point on it.
Value draw_with_replacement(const Args& a, X rates, Int count) {
  const int last = rates.rank() - 1;
  const Value ends = scan(Combine::Sum, rates, last);
  Shape shape = rates.shape();
  shape[last] = count;
  const Value points = (1 - unit_interval(a.random_bits(shape), DType::F64)) *
                       slice(ends, last, rates.size(last) - 1, 1);
  return bisect(ends, shape, [&](X end) { return end < points; });
}

Results multinomial(const Args& a) {
  Value rates = cast(a.floats(0), DType::F64);
  const int last = rates.rank() - 1;
  const Int count = a.integer(1);
  require((last == 0 || last == 1) && numel(rates.shape()) != 0);
  require(count > 0 && (a.flag(2) || count <= rates.size(last)) && rates.size(last) <= 1 << 24);
  const auto refuse = [](X x, X bad, const std::string& reason) {
    return checked(
        x, bad, {CheckInfo::Error::Runtime, "invalid multinomial distribution (" + reason + ")"});
  };
  // Eager has a kernel for each kind of draw, and each words its errors in its own way.
  const bool repeats = a.flag(2) && count != 1;
  if (repeats) {
    refuse(rates, ~(rates >= 0), "encountering probability entry < 0");
    refuse(rates, rates == INFINITY, "encountering probability entry = infinity or NaN");
  } else {
    checked(rates, ~((rates >= 0) & (rates < INFINITY)),
            {CheckInfo::Error::Runtime,
             "probability tensor contains either `inf`, `nan` or element < 0"});
  }
  const Value winners = (repeats ? draw_with_replacement : draw_distinct)(a, rates, count);
  return refuse(winners, expand(amax(rates, {last}) == 0, winners.shape()),
                "sum of probabilities <= 0");
}

Results dropout(const Args& a) {
  const Value x = widen(a.floats(0)), p = probability(a, 1);
  if (a.has(2) && !a.flag(2))
    return {a.tensor(0), full(x.shape(), integer_constant(1, DType::Bool))};
  const Value kept = coin(a.random_bits(x.shape()), 1 - p);
  return {cast(x * where(kept, cast(1 / (1 - p), x.dtype), 0), a.dtype(0)), kept};
}

Results dropout_backward(const Args& a) {
  a.require_dtype(1, a.dtype(1) == DType::Bool);
  const Value grad = widen(a.floats(0));
  return cast(grad * where(a.tensor(1), a.scalar(2, grad.dtype), 0), a.dtype(0));
}

const Table kTable = {
    {"uniform_", uniform, kWatching},
    {"normal_", [](const Args& a) { return cast(gaussian(a), a.dtype(0)); }},
    {"log_normal_", log_normal},
    {"exponential_", exponential},
    {"cauchy_", cauchy},
    {"geometric_", geometric, kWatching},
    {"random_.from",
     [](const Args& a) {
       a.require(2, a.has(2), "is None");
       return random_integers(a, a.integer(1), a.integer(2));
     }},
    {"random_.to", [](const Args& a) { return random_integers(a, 0, a.integer(1)); }},
    {"bernoulli_.Tensor", bernoulli},
    {"bernoulli_.float",
     [](const Args& a) {
       return cast(coin(a.random_bits(a.shape(0)), probability(a, 1)), a.dtype(0));
     }},
    {"multinomial", multinomial},
    {"native_dropout", dropout, kElementwise},
    {"native_dropout_backward", dropout_backward, kElementwise},
};

}  // namespace
}  // namespace tarry::ops
