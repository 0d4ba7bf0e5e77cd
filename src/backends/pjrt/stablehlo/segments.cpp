#include "backends/pjrt/stablehlo/segments.h"

#include "ir/library/attention.h"

namespace tarry::pjrt {

SplitGraph::SplitGraph(ir::Graph whole)
    : graph(std::move(whole)), segments{{0, graph.size()}}, last_use(graph.size(), ir::kNone) {
  std::vector<size_t> last_segment(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    for (const ir::Value& input : graph[id].inputs) {
      last_use[input.node] = id;
      last_segment[cell_of(input.node)] = segments.size() - 1;
    }
    if (ir::is_attention(graph[id].op)) segments.back().attentions.push_back(id);
    if (graph[id].op != ir::Op::Call) continue;
    segments.back().end = id;
    segments.push_back({id + 1, graph.size()});
  }
  for (ir::NodeId id : graph.outputs) last_use[id] = graph.size();
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const bool lasts = graph[id].op == ir::Op::Buffer || id < segments[last_segment[id]].begin;
    if (lasts && cell_of(id) == id) segments[last_segment[id]].expiring.push_back(id);
  }
}

}  // namespace tarry::pjrt
