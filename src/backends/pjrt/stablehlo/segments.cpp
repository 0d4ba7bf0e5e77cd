#include "backends/pjrt/stablehlo/segments.h"

#include <set>

#include "ir/library/attention.h"

namespace tarry::pjrt {

SplitGraph::SplitGraph(ir::Graph whole)
    : graph(std::move(whole)),
      segments{{0, graph.size()}},
      last_use(graph.size(), ir::kNone),
      feeds_check(graph.size()) {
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
  for (Segment& segment : segments) find_cells(segment), find_early_checks(segment);
}

void SplitGraph::find_cells(Segment& segment) const {
  std::set<ir::NodeId> cells;
  for (ir::NodeId id = segment.begin; id < segment.end; ++id) {
    for (const ir::Value& input : graph[id].inputs) {
      const ir::NodeId cell = cell_of(input.node);
      if (cell < segment.begin || slot_of(cell) >= 0) cells.insert(cell);
    }
  }
  segment.cells.assign(cells.begin(), cells.end());
}

void SplitGraph::find_early_checks(Segment& segment) {
  // About a millisecond on a core, beside which one more launch is cheap.
  constexpr int64_t kMuchWork = 1 << 22, kSmallPart = 64;
  int64_t all = 0, checking = 0;
  bool has_checks = false;
  for (ir::NodeId id = segment.end; id-- > segment.begin;) {
    const ir::Node& node = graph[id];
    all += ir::work_of(node);
    if (node.op == ir::Op::Check) has_checks = feeds_check[id] = true;
    if (!feeds_check[id]) continue;
    checking += ir::work_of(node);
    for (const ir::Value& input : node.inputs) {
      if (input.node >= segment.begin) feeds_check[input.node] = true;
    }
  }
  segment.has_early_checks = has_checks && all >= kMuchWork && kSmallPart * checking <= all;
}

}  // namespace tarry::pjrt
