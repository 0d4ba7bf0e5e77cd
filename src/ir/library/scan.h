// Running sums and products. The node takes one input, and scans its last axis.
#pragma once

#include "ir/library/reference.h"

namespace tarry::ir {

struct ScanAttrs {
  void print(std::ostream& out, const Node&) const { out << name_of(combine); }
  Combine combine;
};

inline void scan_reference(Reference& r) {
  const Value& x = r.node.inputs[0];
  Number total = 0;
  for_each_index(x.shape(), [&](const Index& i) {
    total = i.back() == 0 ? r.at(x, i)
                          : combined(r.node.as<ScanAttrs>().combine, x.dtype, total, r.at(x, i));
    r.result(0, i) = total;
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
  const int last = x.rank() - 1;
  return move_axis(library_op(kScan, {move_axis(x, axis, last)}, ScanAttrs{combine})[0], last,
                   axis);
}

}  // namespace tarry::ir
