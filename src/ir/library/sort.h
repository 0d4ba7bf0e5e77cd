// Sorts along the last axis, which give the sorted values and their former indices. NaN counts as
// greater than every number, and the two zeros are equal. The unstable sort leaves ties as
// `std::sort` does, because that is the order that eager gives. `top_k` gives the first k of such a
// sort.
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

struct TopKAttrs {
  void print(std::ostream& out, const Node&) const {
    out << ' ' << Shape{k} << (largest ? " largest" : "") << (sorted ? " sorted" : "");
  }
  Int k;
  bool largest, sorted;
};

inline bool selects_by_heap(int64_t k, int64_t length) { return 64 * k <= length; }

// Moves the first `k` to the front. Which of several ties those are follows from the algorithms,
// so they are the ones that eager uses.
template <typename Item, typename Before>
void select_top(Item* items, int64_t length, int64_t k, bool sorted, const Before& before) {
  if (selects_by_heap(k, length))
    return std::partial_sort(items, items + k, items + length, before);
  std::nth_element(items, items + k - 1, items + length, before);
  if (sorted) std::sort(items, items + k - 1, before);
}

// `arrange` gets the indices of a row, and a function that says which of two comes first.
void order_rows(Reference& r, bool descending, const auto& arrange) {
  const Value& x = r.node.inputs[0];
  const auto less = [](Number a, Number b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  for_each_index({x.shape().begin(), x.shape().end() - 1}, [&](Index index) {
    index.push_back(0);
    const auto element = [&](int64_t i) { return index.back() = i, r.at(x, index); };
    std::vector<int64_t> order(x.size(-1).hint());
    std::iota(order.begin(), order.end(), 0);
    const auto before = [&](int64_t i, int64_t j) {
      return descending ? less(element(j), element(i)) : less(element(i), element(j));
    };
    arrange(order, before);
    for (int64_t i = 0; i < r.shapes[0].back().hint(); ++i) {
      const Number value = element(order[i]);
      index.back() = i;
      r.result(0, index) = value;
      r.result(1, index) = order[i];
    }
  });
}

template <bool kStable>
void sort_reference(Reference& r) {
  order_rows(r, r.node.as<SortAttrs>().descending, [](auto& order, const auto& before) {
    kStable ? std::stable_sort(order.begin(), order.end(), before)
            : std::sort(order.begin(), order.end(), before);
  });
}

inline ArrayTypes top_k_results(const Node& node) {
  ArrayTypes types = sort_results(node);
  for (ArrayType& type : types) type.shape.back() = node.as<TopKAttrs>().k;
  return types;
}

inline void top_k_reference(Reference& r) {
  const auto& attrs = r.node.as<TopKAttrs>();
  order_rows(r, attrs.largest, [&](auto& order, const auto& before) {
    select_top(order.data(), std::ssize(order), attrs.k.hint(), attrs.sorted, before);
  });
}

inline const Op kTopK = define_library_op(
    {.name = "top_k",
     .attributes = kAttributes<TopKAttrs>,
     .results = top_k_results,
     .work = [](const Node& node) { return 4 * numel_hint(node.inputs[0].shape()); },
     .reference = top_k_reference});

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
