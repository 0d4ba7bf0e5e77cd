// Sums of runs of a float32 table's rows. The inputs are the table, the ids of rows, the position
// among them at which each bag starts, and optionally a weight for each id. A bag ends where the
// next one starts. Ids and positions are clamped.
#pragma once

#include <algorithm>

#include "ir/library/reference.h"

namespace tarry::ir {

inline ArrayTypes bag_sum_results(const Node& node) {
  return {{DType::F32, {node.inputs[2].size(0), node.inputs[0].size(1)}}};
}

inline int64_t bag_sum_work(const Node& node) {
  return node.inputs[1].size(0).hint() * node.shape[1].hint();
}

inline void bag_sum_reference(Reference& r) {
  const std::vector<Value>& in = r.node.inputs;
  const int64_t count = in[1].size(0).hint();
  const auto clamped = [&](const Value& x, int64_t i, int64_t most) {
    return std::clamp<int64_t>(static_cast<int64_t>(r.at(x, {i})), 0, most);
  };
  for_each_index(r.node.shape, [&](const Index& at) {
    const int64_t end = at[0] + 1 < in[2].size(0).hint() ? clamped(in[2], at[0] + 1, count) : count;
    for (int64_t i = clamped(in[2], at[0], count); i < end; ++i) {
      r.result(0, at) += r.at(in[0], {clamped(in[1], i, in[0].size(0).hint() - 1), at[1]}) *
                         (in.size() > 3 ? r.at(in[3], {i}) : 1);
    }
  });
}

inline const Op kBagSum = define_library_op({.name = "bag_sum",
                                             .results = bag_sum_results,
                                             .work = bag_sum_work,
                                             .reference = bag_sum_reference});

}  // namespace tarry::ir
