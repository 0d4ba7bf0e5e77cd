// Products whose sizes are data, as in a mixture of experts. The third input says where each group
// ends, and is clamped so that it rises and stays in range. With [M, K] and [groups, K, N], the
// groups divide the rows, and rows after the last are zero. With [M, K] and [K, N] they divide K,
// and the result is [groups, M, N]. Half types are summed in float32, as is the result.
#pragma once

#include <algorithm>

#include "ir/library/matmul.h"

namespace tarry::ir {

inline ArrayTypes grouped_matmul_results(const Node& node) {
  const Value &a = node.inputs[0], &b = node.inputs[1], &ends = node.inputs[2];
  require(a.rank() == 2 && (b.rank() == 2 || b.rank() == 3) && ends.rank() == 1);
  require(a.dtype == b.dtype && math_type(a.dtype) == DType::F32 && ends.dtype == DType::I32);
  require(a.size(1) == b.size(-2) && (b.rank() == 2 || b.size(0) == ends.size(0)));
  require(numel(a.shape()) != 0 && numel(b.shape()) != 0 && ends.size(0) != 0);
  if (b.rank() == 3) return {{DType::F32, {a.size(0), b.size(2)}}};
  return {{DType::F32, {ends.size(0), a.size(0), b.size(1)}}};
}

inline int64_t grouped_matmul_work(const Node& node) {
  return numel_hint(node.inputs[0].shape()) * node.shape.back().hint() / kMultiplyAddsPerWork;
}

inline void grouped_matmul_reference(Reference& r) {
  const Value &a = r.node.inputs[0], &b = r.node.inputs[1], &ends = r.node.inputs[2];
  const int axis = b.rank() == 3 ? 0 : 1;
  for (int64_t group = 0, begin = 0, end = 0; group < ends.size(0).hint(); ++group, begin = end) {
    end = std::clamp(static_cast<int64_t>(r.at(ends, {group})), begin, a.size(axis).hint());
    for_each_index({a.size(0), a.size(1), b.size(-1)}, [&](const Index& i) {
      if (i[axis] < begin || i[axis] >= end) return;
      r.result(0, axis == 0 ? Index{i[0], i[2]} : Index{group, i[0], i[2]}) +=
          r.at(a, {i[0], i[1]}) * r.at(b, axis == 0 ? Index{group, i[1], i[2]} : Index{i[1], i[2]});
    });
  }
}

inline const Op kGroupedMatmul = define_library_op({.name = "grouped_matmul",
                                                    .results = grouped_matmul_results,
                                                    .work = grouped_matmul_work,
                                                    .reference = grouped_matmul_reference});

}  // namespace tarry::ir
