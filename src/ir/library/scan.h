// Running sums and products. The node takes one input, and scans one of its axes.
#pragma once

#include "ir/library/reference.h"

namespace tarry::ir {

struct ScanAttrs {
  void print(std::ostream& out, const Node&) const { out << name_of(combine) << ' ' << axis; }
  Combine combine;
  int axis;
};

inline void scan_reference(Reference& r) {
  const Value& x = r.node.inputs[0];
  const auto& attrs = r.node.as<ScanAttrs>();
  for_each_index(x.shape(), [&](const Index& i) {
    Index before = i;
    const bool is_first = before[attrs.axis]-- == 0;
    r.result(0, i) =
        is_first ? r.at(x, i) : combined(attrs.combine, x.dtype, r.result(0, before), r.at(x, i));
  });
}

inline const Op kScan = define_library_op({
    .name = "scan",
    .attributes = kAttributes<ScanAttrs>,
    .results = [](const Node& n) { return ArrayTypes{{n.inputs[0].dtype, n.inputs[0].shape()}}; },
    .reference = scan_reference,
});

inline Value scan(Combine combine, const Value& x, int axis) {
  if (numel(x.shape()) == 0 || x.size(axis) == 1) return x;
  // The axes are taken in the order in which they lie, which saves a copy.
  const Axes order = stride_order(x.window);
  Axes back(order.size());
  for (int i = 0; i < x.rank(); ++i) back[order[i]] = i;
  return permute(library_op(kScan, {permute(x, order)}, ScanAttrs{combine, back[axis]})[0], back);
}

}  // namespace tarry::ir
