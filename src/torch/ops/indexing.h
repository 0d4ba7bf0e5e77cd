// What ops that read or write at indices share.
#pragma once

#include "torch/ops/reduction.h"

namespace tarry::ops {

// The indices, once they are known to lie in [0, size).
inline Value in_range(X index, Int size, CheckInfo info) {
  return checked(index, (index < 0) | (index >= size_value(size)), std::move(info), size);
}

inline CheckInfo out_of_bounds(CheckInfo::Error error, int axis, const std::string& op) {
  return {error, "index {} is out of bounds for dimension " + std::to_string(axis) +
                     " with size {} (in " + op + ")"};
}

// A position that is at most about `size`, as an index. Those of 32 bits are faster.
inline Value index_within(X x, Int size) {
  return cast(x, size < INT32_MAX / 2 ? DType::I32 : DType::I64);
}

// A scalar, as these ops see it: a vector of one element.
inline Value at_least_1d(X x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

// `x` with `axis` in front, to be indexed, and an axis of size 1 in its place.
inline Value indexed_along(X x, int axis) { return unsqueeze(move_axis(x, axis, 0), axis + 1); }

// The last axes of `x` are picked from, one for each position. The others line up with the
// result's.
inline Value gather_last_axes(X x, const std::vector<Value>& positions) {
  const int axes = static_cast<int>(positions.size());
  Value source = x;
  for (int i = 0; i < axes; ++i)
    source = unsqueeze(move_axis(source, x.rank() - axes + i, i), source.rank());
  return gather(source, positions);
}

// Where the elements at `at` of an axis of size `from` start and end in one of size `to`.
inline std::array<Value, 2> overlap(X at, Int from, Int to) {
  return {at * size_value(to) / size_value(from),
          ((at + 1) * size_value(to) + size_value(from - 1)) / size_value(from)};
}

inline Int longest_overlap(Int from, Int to) { return to / from + min(to % from * 2, 2); }

// For gather and scatter: `x` cut down to the shape of `index` on all axes but `axis`.
inline Value cut_to(Value x, X index, int axis) {
  require(x.rank() == index.rank());
  for (int i = 0; i < x.rank(); ++i) {
    if (i == axis) continue;
    require(index.size(i) <= x.size(i));
    x = slice(x, i, 0, index.size(i));
  }
  return x;
}

inline void scatter(const Place& place, const std::vector<Value>& indices, X values,
                    Combine combine) {
  Builder::current().scatter(place, indices, values, combine);
}

// Writes the pieces one after another along `axis`.
inline void write_pieces(const Place& place, const std::vector<Value>& pieces, int axis) {
  Int start = 0;
  for (const Value& piece : pieces) {
    write(slice(place, axis, start, piece.size(axis)), piece);
    start += piece.size(axis);
  }
}

inline Value concatenate(const std::vector<Value>& pieces, int axis, DType dtype) {
  Shape shape = pieces[0].shape();
  shape[axis] = 0;
  for (const Value& piece : pieces) shape[axis] += piece.size(axis);
  const Place place = scratch(shape, dtype);
  write_pieces(place, pieces, axis);
  return finished(place);
}

// The first position along the last axis of `list` for which `lies_before` fails. It probes the
// elements that eager does, so the two agree even if the list is not sorted.
inline Value bisect(X list, const Shape& shape, const std::function<Value(X)>& lies_before) {
  const int last = list.rank() - 1;
  Value start = full(shape, integer_constant(0)), end = size_value(list.size(last));
  for (Int left = list.size(last); left > 0; left = left / 2) {
    const Value middle = (start + end) >> 1;
    const Value probe = gather(last == 0 ? list : indexed_along(list, last), {middle});
    const Value goes_on = (start < end) & lies_before(probe);
    start = where(goes_on, middle + 1, start);
    end = where(goes_on, end, middle);
  }
  return start;
}

// A list of index tensors, as in `x[:, i, j]`.
class AdvancedIndex {
 public:
  AdvancedIndex(const Args& list, const Shape& shape, const std::string& op);

  // `x` with the indexed axes in front, and then the axes of `selection`.
  Value arrange(X x) const;

  std::vector<Value> indices;  // checked, not negative, and lined up with `selection`
  Shape selection;             // the shape of what is selected

 private:
  Axes order_;
  int position_ = 0, index_rank_ = 0;  // of the index tensors' axes within `selection`
};

}  // namespace tarry::ops
