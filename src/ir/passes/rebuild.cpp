#include "ir/passes/passes.h"

namespace tarry::ir {

NodeId append(Graph& graph, Node node) {
  graph.nodes.push_back(std::move(node));
  return graph.size() - 1;
}

NodeId append_scratch(Graph& graph, Int bytes) {
  return append(graph, {.op = Op::Buffer,
                        .shape = {bytes},
                        .attributes = BufferAttrs{kScratchBuffer},
                        .buffer = graph.size()});
}

void rebuild(Graph& graph, const std::function<void(NodeId, Node&, Graph&)>& change) {
  Graph rebuilt{{}, {}, std::move(graph.checks), std::move(graph.conditions)};
  std::vector<NodeId> moved_to(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    moved_to[id] = rebuilt.size();  // a Buffer refers to itself
    renumber(node, moved_to);
    change(id, node, rebuilt);
    moved_to[id] = append(rebuilt, std::move(node));
  }
  for (NodeId id : graph.outputs) rebuilt.outputs.push_back(moved_to[id]);
  graph = std::move(rebuilt);
  remove_dead_nodes(graph);
}

}  // namespace tarry::ir
