// Gives its input unchanged, and tells a partitioner how to split it.
#pragma once

#include "ir/library/reference.h"
#include "ir/sharding.h"

namespace tarry::ir {

struct ShardAttrs {
  void print(std::ostream& out, const Node&) const {
    for (const auto& axes : sharding.axes) out << ' ' << Shape(axes.begin(), axes.end());
  }
  Sharding sharding;
};

inline void shard_reference(Reference& r) {
  for_each_index(r.node.shape, [&](const Index& i) { r.result(0, i) = r.at(r.node.inputs[0], i); });
}

inline const Op kShard = define_library_op({
    .name = "shard",
    .attributes = kAttributes<ShardAttrs>,
    .results = [](const Node& n) { return ArrayTypes{{n.inputs[0].dtype, n.inputs[0].shape()}}; },
    .reference = shard_reference,
});

}  // namespace tarry::ir
