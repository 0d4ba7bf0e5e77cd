#include "ir/passes/passes.h"

namespace tarry::ir {

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.size());
  for (NodeId id : graph.outputs) needed[id] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.may_fail()) needed[id] = true;
    if (!needed[id]) continue;
    for (const Value& input : node.inputs) needed[input.node] = true;
    // A back end expects all Results of a node that it runs. They directly follow that node.
    for (NodeId next = id + 1; node.op != Op::Result && next < graph.size(); ++next) {
      if (graph[next].op != Op::Result) break;
      needed[next] = true;
    }
  }
  std::vector<NodeId> moved_to(graph.size(), kNone);
  NodeId kept = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    Node& node = graph.nodes[id];
    moved_to[id] = kept;
    renumber(node, moved_to);
    if (kept != id) graph.nodes[kept] = std::move(node);
    ++kept;
  }
  graph.nodes.erase(graph.nodes.begin() + kept, graph.nodes.end());
  for (NodeId& id : graph.outputs) id = moved_to[id];
}

}  // namespace tarry::ir
