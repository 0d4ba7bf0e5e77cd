// What reductions, normalisations and losses share.
#pragma once

#include "torch/ops/elementwise.h"

namespace tarry::ops {

// How many elements go into each result.
inline Int count_along(const Shape& shape, const Axes& axes) {
  Int count = 1;
  for (int axis : axes) count *= shape[axis];
  return count;
}

inline Value count_of(X x, const Axes& axes) {
  return size_value(count_along(x.shape(), axes), x.dtype);
}
inline Value mean(X x, const Axes& axes) { return sum(x, axes) / count_of(x, axes); }

inline Value drop_axes(Value x, const Axes& axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) x = squeeze(x, *axis);
  return x;
}

inline Axes axes_between(int first, int end) {
  const Axes axes = all_axes(end);
  return {axes.begin() + first, axes.end()};
}

inline Axes axes_except(int kept, int rank) {
  Axes axes = all_axes(rank);
  std::erase(axes, kept);
  return axes;
}

// The first position, counted over `axes`, at which `x` has the value `best`. NaN always wins.
inline Value position_of(X best, X x, const Axes& axes) {
  Shape span(x.rank(), 1);
  for (int axis : axes) span[axis] = x.size(axis);
  const Value found = is_float(x.dtype) ? (x == best) | isnan(x) : x == best;
  return amin(where(found, element_numbers(span), size_value(numel(span))), axes);
}

// The dtype in which to compute moments.
inline DType moment_type(const Args& a, DType dtype) {
  return a.features().cheap_float64 ? DType::F64 : math_type(dtype);
}

// A vector as an array of that rank which varies along `axis`.
inline Value along(X vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = numel(vector.shape());
  return reshape(vector, shape);
}

}  // namespace tarry::ops
