// Finds the users of each node, and the nodes that are computed inside their user's kernel.
#pragma once

#include "ir/graph.h"

namespace tarry::cpu {

// Whether it can be computed element by element, in the loops of whatever reads it.
inline bool is_inlinable(const ir::Node& node) {
  return !node.uniform && (ir::is_elementwise(node.op) || node.op == ir::Op::Gather);
}

inline bool runs_in_loops(const ir::Node& node) {
  return is_inlinable(node) || node.op == ir::Op::Reduce || node.op == ir::Op::Update;
}

inline bool is_scatter(const ir::Node& node) {
  return node.op == ir::Op::Update && node.inputs.size() > 2;
}

// Whether the node computes addresses in this input, so that it cannot be inlined.
inline bool needs_in_memory(const ir::Node& node, size_t input) {
  return !runs_in_loops(node) ||
         (input == 0 && (node.op == ir::Op::Gather || node.op == ir::Op::Update));
}

// The shape that the node's loops run over.
inline const ir::Shape& domain_of(const ir::Node& node) {
  return node.op == ir::Op::Reduce ? node.inputs[0].shape() : node.shape;
}

// Whether the edge reads each element of its node exactly once.
bool reads_each_once(const ir::Graph& graph, const ir::Value& edge);

struct Uses {
  explicit Uses(const ir::Graph& graph);
  // Adds a node that was appended to the graph.
  void add(const ir::Graph& graph, ir::NodeId id);
  // The `count`th barrier after the node, or some node from `limit` on. Work that moves this far
  // probably leaves its round of a user's loop.
  ir::NodeId barrier_after(ir::NodeId id, int count, ir::NodeId limit) const;

  std::vector<std::vector<ir::NodeId>> users;
  std::vector<ir::NodeId> overwriter;  // of a version
  // A node that only feeds one expression tree is computed in the kernel of that tree's *root*.
  std::vector<ir::NodeId> root;
  std::vector<ir::NodeId> next_library;  // the first library node at or after this one
  std::vector<ir::NodeId> next_barrier;  // the same for library nodes and reductions
};

}  // namespace tarry::cpu
