// Who reads each node, and which nodes are worth a place in memory.
#pragma once

#include "ir/graph.h"

namespace tarry::cpu {

// Whether it can be computed element by element, in the loops of whatever reads it.
inline bool is_mapped(const ir::Node& node) {
  return !node.uniform && (ir::is_elementwise(node.op) || node.op == ir::Op::Gather);
}

inline bool runs_in_loops(const ir::Node& node) {
  return is_mapped(node) || node.op == ir::Op::Reduce || node.op == ir::Op::Update;
}

inline bool is_scatter(const ir::Node& node) {
  return node.op == ir::Op::Update && node.inputs.size() > 2;
}

// Whether the node needs this input in memory.
inline bool addresses(const ir::Node& node, size_t input) {
  return !runs_in_loops(node) ||
         (input == 0 && (node.op == ir::Op::Gather || node.op == ir::Op::Update));
}

// The shape that the node's loops run over.
inline const ir::Shape& domain_of(const ir::Node& node) {
  return node.op == ir::Op::Reduce ? node.inputs[0].shape() : node.shape;
}

// Whether the edge takes each element of its node exactly once.
bool takes_all(const ir::Graph& graph, const ir::Value& edge);

struct Uses {
  explicit Uses(const ir::Graph& graph);
  // For a node that was appended to the graph.
  void add(const ir::Graph& graph, ir::NodeId id);

  std::vector<std::vector<ir::NodeId>> users;
  std::vector<ir::NodeId> overwriter;  // of a version
  // A node whose only purpose is another's value is computed along with that one, its *root*.
  std::vector<ir::NodeId> root;
  std::vector<ir::NodeId> next_library;  // the first node from this one on that runs in no loops
};

}  // namespace tarry::cpu
