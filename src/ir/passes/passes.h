// What is done to a graph once it is built, whichever back end gets it.
#pragma once

#include "ir/graph.h"

namespace tarry::ir {

// What a pass may add to a program's memory. People write loops over chunks in order to bound it.
constexpr int64_t kMostAddedBytes = 8 << 20;

// Runs the passes below, in the order that passes.cpp lists, and verifies the result.
void run_passes(Graph& graph);

// Drops the nodes that no output, check or call needs.
void remove_dead_nodes(Graph& graph);

// Turns a sum of many shallow products into one deep product. The gradient of a recurrent layer's
// weight is such a sum, and each of its terms would cost a pass over all of that weight.
void concat_matmuls_along_k(Graph& graph);

// Turns products of one matrix with evenly spaced slices of another into a single product, as a
// recurrent layer's projections of its inputs are.
void concat_matmuls_along_m(Graph& graph);

// For a pass that moves nodes: makes this one refer to the new places.
inline void renumber(Node& node, const std::vector<NodeId>& moved_to) {
  for (Value& input : node.inputs) input.node = moved_to[input.node];
  for (NodeId* id : {&node.buffer, &node.after}) {
    if (*id != kNone) *id = moved_to[*id];
  }
}

}  // namespace tarry::ir
