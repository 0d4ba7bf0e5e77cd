// Sorts along the last axis, which give the sorted values and their former indices. NaN counts as
// greater than every number, and the two zeros are equal. The unstable sort leaves ties as
// `std::sort` does, because that is the order that eager gives.
#pragma once

#include <algorithm>
#include <numeric>

#include "ir/library/reference.h"

namespace tarry::ir {

struct SortAttrs {
  void print(std::ostream& out, const Node&) const { out << (descending ? " descending" : ""); }
  bool descending;
};

inline ArrayTypes sort_results(const Node& node) {
  const Value& x = node.inputs[0];
  return {{x.dtype, x.shape()}, {DType::I64, x.shape()}};
}

// A sort makes several passes over its row, and none of them is vectorised.
inline int64_t sort_work(const Node& node) {
  return 8 * size_of(node.inputs[0].dtype) * numel_hint(node.inputs[0].shape());
}

template <bool kStable>
void sort_reference(Reference& r) {
  const Value& x = r.node.inputs[0];
  const bool descending = r.node.as<SortAttrs>().descending;
  const auto less = [](Number a, Number b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  for_each_index({x.shape().begin(), x.shape().end() - 1}, [&](Index index) {
    index.push_back(0);
    const auto element = [&](int64_t i) { return index.back() = i, r.at(x, index); };
    std::vector<int64_t> order(x.size(-1).hint());
    std::iota(order.begin(), order.end(), 0);
    const auto before = [&](int64_t i, int64_t j) {
      return descending ? less(element(j), element(i)) : less(element(i), element(j));
    };
    kStable ? std::stable_sort(order.begin(), order.end(), before)
            : std::sort(order.begin(), order.end(), before);
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      const Number value = element(order[i]);
      index.back() = i;
      r.result(0, index) = value;
      r.result(1, index) = order[i];
    }
  });
}

inline Op define_sort(std::string_view name, void (*reference)(Reference&)) {
  return define_library_op({.name = name,
                            .attributes = kAttributes<SortAttrs>,
                            .results = sort_results,
                            .work = sort_work,
                            .reference = reference});
}

inline const Op kStableSort = define_sort("stable_sort", sort_reference<true>);
inline const Op kUnstableSort = define_sort("unstable_sort", sort_reference<false>);

// Returns the values and the indices. A scalar counts as having one axis.
inline std::array<Value, 2> sort(Op op, const Value& x, int axis, bool descending) {
  if (x.rank() == 0 || numel(x.shape()) == 0 || x.size(axis) == 1)
    return {x, full(x.shape(), integer_constant(0))};
  const int last = x.rank() - 1;
  const auto results = library_op(op, {move_axis(x, axis, last)}, SortAttrs{descending});
  return {move_axis(results[0], last, axis), move_axis(results[1], last, axis)};
}

}  // namespace tarry::ir
