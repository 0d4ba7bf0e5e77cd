// The passes that run on every graph, whichever back end gets it.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace tarry::ir {

// A pass may add this much to peak memory, which people bound on purpose with loops over chunks.
constexpr int64_t kMostAddedBytes = 8 << 20;

// Runs the passes below, in the order that passes.cpp lists, and verifies the result.
void run_passes(Graph& graph);

// Drops the nodes that no output, check or call needs.
void remove_dead_nodes(Graph& graph);

// Concatenates along K the matmuls with a small K that add to one output. The gradient of a
// recurrent cell's weight is such a sum, and each term would cost a pass over all of that weight.
void concat_matmuls_along_k(Graph& graph);

// Concatenates along M the matmuls of evenly spaced slices of one array with the same matrix. A
// Python loop over a recurrent cell projects its inputs that way.
void concat_matmuls_along_m(Graph& graph);

// Turns a sum of arrays that are zero but for a slice into additions to those slices. Autograd
// makes such a sum when a loop indexes one tensor, and each term would cost a pass over all of it.
void add_slices_in_place(Graph& graph);

// Copies the graph node by node, and drops what is then dead. `change` gets a node's old id, and
// may append nodes to the new graph before it alters that node, whose inputs have their new ids.
void rebuild(Graph& graph,
             const std::function<void(NodeId id, Node& node, Graph& rebuilt)>& change);
NodeId append(Graph& graph, Node node);
NodeId append_scratch(Graph& graph, Int bytes);

// Updates the ids that a node refers to, after a pass has moved nodes.
inline void renumber(Node& node, const std::vector<NodeId>& moved_to) {
  for (Value& input : node.inputs) input.node = moved_to[input.node];
  for (NodeId* id : {&node.buffer, &node.after}) {
    if (*id != kNone) *id = moved_to[*id];
  }
}

}  // namespace tarry::ir
