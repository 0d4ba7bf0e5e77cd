// Sums, extremes, moments and norms, over some axes or all of them.
#include "torch/ops/reduction.h"

#include <cmath>

#include "ir/library/scan.h"

namespace tarry::ops {
namespace {

// The axes that an op's `dim` and `keepdim` arguments ask for. `dim` < 0 says that it has none.
struct Over {
  Over(const Args& a, int dim, int keepdim)
      : axes(dim >= 0 ? a.axes(dim, static_cast<int>(a.shape(0).size()))
                      : all_axes(static_cast<int>(a.shape(0).size()))),
        keep(dim >= 0 && a.flag(keepdim)) {}
  // For the usual order: (self, dim, keepdim, ...), or an overload with neither.
  explicit Over(const Args& a) : Over(a, a.count() >= 3 ? 1 : -1, 2) {}

  Value finish(X x, DType dtype) const {
    return keep ? cast(x, dtype) : drop_axes(cast(x, dtype), axes);
  }

  Axes axes;
  bool keep;
};

DType sum_dtype(const Args& a, int i) {
  return a.dtype_or(i, is_float(a.dtype(0)) ? a.dtype(0) : DType::I64);
}

template <Combine kCombine, bool kAllAxes>
Results accumulate(const Args& a) {
  const Over over(a, kAllAxes ? -1 : 1, 2);
  const DType dtype = sum_dtype(a, kAllAxes ? 1 : 3);
  // Eager rounds after each factor, so the result depends on the order of its kernel's loops.
  require(kCombine != Combine::Product || !is_half(dtype), "the product is of a half type");
  return over.finish(reduce(kCombine, widen(cast(a.tensor(0), dtype)), over.axes), dtype);
}

template <bool kAllAxes>
Results average(const Args& a) {
  const Over over(a, kAllAxes ? -1 : 1, 2);
  const DType dtype = a.dtype_or(kAllAxes ? 1 : 3, a.dtype(0));
  require(is_float(dtype));
  return over.finish(mean(cast(a.tensor(0), math_type(dtype)), over.axes), dtype);
}

Value extreme(Combine combine, X x, const Axes& axes) {
  require(count_along(x.shape(), axes) != 0, "a reduced axis is empty");
  return reduce(combine, x, axes);
}

template <Combine kCombine>
Results extreme_value(const Args& a) {
  const Over over(a);
  return over.finish(extreme(kCombine, a.tensor(0), over.axes), a.dtype(0));
}

Results both_extremes(const Args& a) {
  const Over over(a);
  const Value x = a.tensor(0);
  return {over.finish(extreme(Combine::Min, x, over.axes), x.dtype),
          over.finish(extreme(Combine::Max, x, over.axes), x.dtype)};
}

Results count_nonzero(const Args& a) {
  const Value x = a.tensor(0);
  const Axes axes = a.axes(1, x.rank());
  return drop_axes(sum(cast(truth(x), DType::I64), axes), axes);
}

template <Combine kCombine>
Results extreme_position(const Args& a) {
  require(a.dtype(0) != DType::Bool);
  const Over over(a);
  const Value x = a.tensor(0);
  return over.finish(position_of(extreme(kCombine, x, over.axes), x, over.axes), DType::I64);
}

template <Combine kCombine>
Results extreme_and_position(const Args& a) {
  const Over over(a);
  const Value x = a.tensor(0), best = extreme(kCombine, x, over.axes);
  return {over.finish(best, x.dtype), over.finish(position_of(best, x, over.axes), DType::I64)};
}

template <Combine kCombine>
Results quantifier(const Args& a) {
  Over over(a);
  if (a.has(1) && a[1].kind == Arg::Kind::List && a[1].items.empty()) over.axes.clear();
  return over.finish(reduce(kCombine, truth(a.tensor(0)), over.axes),
                     a.dtype(0) == DType::U8 ? DType::U8 : DType::Bool);
}

template <bool kRoot, bool kWithMean>
Results variance(const Args& a) {
  const Over over(a, 1, 3);
  const Value x = cast(a.floats(0), moment_type(a, a.dtype(0))), centre = mean(x, over.axes),
              deviation = x - centre;
  // Eager warns if there are no degrees of freedom.
  const double correction = a.has(2) ? a[2].sample() : 1;
  require(static_cast<double>(count_along(x.shape(), over.axes).hint()) > correction,
          "there are no degrees of freedom");
  const Value freedom =
      count_of(x, over.axes) - (a.has(2) ? a.scalar(2, x.dtype) : constant(1, x.dtype));
  const Value result = sum(deviation * deviation, over.axes) / freedom;
  Results results = over.finish(kRoot ? sqrt(result) : result, a.dtype(0));
  if (kWithMean) results.push_back(over.finish(centre, a.dtype(0)));
  return results;
}

// `order` is the argument that holds it.
Value norm(const Args& a, int order, X x, const Axes& axes) {
  require(count_along(x.shape(), axes) != 0 ||
              (a[order].sample() >= 0 && std::isfinite(a[order].sample())),
          "a reduced axis is empty");
  if (a.equals(order, 0)) return sum(cast(x != 0, x.dtype), axes);
  if (count_along(x.shape(), axes) == 1) return abs(x);
  if (a.equals(order, 2)) return sqrt(sum(x * x, axes));
  if (a.equals(order, 1)) return sum(abs(x), axes);
  if (a.equals(order, INFINITY)) return amax(abs(x), axes);
  if (a.equals(order, -INFINITY)) return amin(abs(x), axes);
  const Value p = a.scalar(order, x.dtype);
  return pow(sum(pow(abs(x), p), axes), 1 / p);
}

Results vector_norm(const Args& a) {
  const Over over(a, 2, 3);
  const DType dtype = a.dtype_or(4, a.dtype(0));
  require(promote(a.dtype(0), dtype) == dtype);
  return over.finish(norm(a, 1, cast(a.floats(0), math_type(dtype)), over.axes), dtype);
}

// The norms of differences along the last axis. `order` is the argument that holds it.
Value distances(const Args& a, int order, X x, X y) {
  a.require_dtype(0, !is_half(x.dtype));
  require(a[order].sample() >= 0);
  const Value difference = x - y;
  const int last = difference.rank() - 1;
  if (difference.size(last) == 0) return squeeze(sum(difference, {last}), last);
  return squeeze(norm(a, order, difference, {last}), last);
}

Results cross_distances(const Args& a) {
  const Value x = a.floats(0), y = a.floats(1, x.dtype);
  require(x.rank() >= 2 && y.rank() >= 2 && x.size(-1) == y.size(-1) &&
          (!a.has(3) || (a.integer(3) >= 0 && a.integer(3) <= 2)));
  return distances(a, 2, unsqueeze(x, x.rank() - 1), unsqueeze(y, y.rank() - 2));
}

Results pair_distances(const Args& a) {
  const Value x = a.floats(0);
  require(x.rank() == 2);
  a.require(0, !a.features().cheap_calls || x.size(1) <= 16,
            "has long rows, for which PyTorch's kernel is faster");
  // Counted from the end, the pairs form a triangle whose row r begins at r (r + 1) / 2.
  const Int rows = x.size(0), pairs = rows * (rows - 1) / 2;
  const Value back = size_value(pairs - 1) - iota({pairs, 1}, 0), last = size_value(rows - 1);
  const Value row = cast((sqrt(cast(8 * back + 1, DType::F64)) - 1) / 2, DType::I64);
  return distances(a, 1, gather(x, {last - 1 - row}),
                   gather(x, {last - (back - row * (row + 1) / 2)}));
}

template <Combine kCombine, bool kInPlace = false>
Results running(const Args& a) {
  const DType dtype = kInPlace ? a.dtype_or(2, a.dtype(0)) : sum_dtype(a, 2);
  require(dtype != DType::Bool, "the result has dtype bool");
  const Value x = cast(a.tensor(0), dtype);
  const int axis = a.axis(1, x.rank());
  return x.rank() == 0 ? x : scan(kCombine, x, axis);
}

const Table kTable = {
    {"sum.dim_IntList", accumulate<Combine::Sum, false>},
    {"sum", accumulate<Combine::Sum, true>},
    {"prod.dim_int", accumulate<Combine::Product, false>},
    {"prod", accumulate<Combine::Product, true>},
    {"mean.dim", average<false>},
    {"mean", average<true>},
    {"amax max", extreme_value<Combine::Max>},
    {"amin min", extreme_value<Combine::Min>},
    {"aminmax", both_extremes},
    {"count_nonzero.dim_IntList", count_nonzero},
    {"argmax", extreme_position<Combine::Max>},
    {"argmin", extreme_position<Combine::Min>},
    {"max.dim", extreme_and_position<Combine::Max>},
    {"min.dim", extreme_and_position<Combine::Min>},
    {"any any.dim any.dims", quantifier<Combine::Max>},
    {"all all.dim all.dims", quantifier<Combine::Min>},
    {"var.correction", variance<false, false>, kWatching},
    {"std.correction", variance<true, false>, kWatching},
    {"var_mean.correction", variance<false, true>, kWatching},
    {"std_mean.correction", variance<true, true>, kWatching},
    {"linalg_vector_norm", vector_norm, kWatching},
    {"_cdist_forward", cross_distances, kWatching},
    {"_pdist_forward", pair_distances, kWatching},
    {"cumsum", running<Combine::Sum>},
    {"cumsum_", running<Combine::Sum, true>},
    {"cumprod", running<Combine::Product>},
};

}  // namespace
}  // namespace tarry::ops
