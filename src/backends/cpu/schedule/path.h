// Tools for the passes that let a library op read what its operand was computed from.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace tarry::cpu {

// The edges from an operand down through elementwise nodes. Patterns are matched on these first,
// since looking at windows leaves guards.
class Path {
 public:
  Path(const ir::Graph& graph, const ir::Value& operand) : graph_(&graph), edges_{&operand} {}

  // These are about the array at its end.
  const ir::Node& node() const { return (*graph_)[edges_.back()->node]; }
  ir::DType dtype() const { return edges_.back()->dtype; }

  Path operator[](int input) const;
  Path past_copies() const { return node().op == ir::Op::Copy ? (*this)[0].past_copies() : *this; }
  // The elements of that array that `window` picks from the operand. There are none if strides
  // cannot express them, or if the array is never stored.
  std::optional<ir::Value> follow(ir::Window window) const;

 private:
  const ir::Graph* graph_;
  SmallVector<const ir::Value*, 8> edges_;
};

// Replaces each node for which `rewrite` gives another, unless an input of that one has been
// overwritten by then. What only the old nodes read is removed.
void replace_nodes(ir::Graph& graph,
                   const std::function<std::optional<ir::Node>(const ir::Node&)>& rewrite);

}  // namespace tarry::cpu
