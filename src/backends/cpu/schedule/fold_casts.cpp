#include "backends/cpu/schedule/fold_casts.h"

#include "backends/cpu/gemm/gemm_step.h"
#include "backends/cpu/schedule/uses.h"
#include "ir/passes/passes.h"

namespace tarry::cpu {
namespace {

using ir::NodeId;
using ir::Op;

bool rounds_a_constant(const ir::Graph& graph, const Uses& uses, const ir::Node& node) {
  if (node.op != Op::Cast || node.dtype != ir::DType::BF16) return false;
  const ir::Value& source = node.inputs[0];
  return source.dtype == ir::DType::F32 && graph[source.node].op == Op::Buffer &&
         uses.overwriter[source.node] == ir::kNone;
}

}  // namespace

void fold_casts(ir::Graph& graph) {
  if (!has_fast_pairs()) return;
  const Uses uses(graph);
  bool folded = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!rounds_a_constant(graph, uses, graph[id])) continue;
    const ir::Value source = graph[id].inputs[0];
    std::vector<ir::Window> windows;
    for (NodeId user : uses.users[id]) {
      const ir::Node& gemm = graph[user];
      if (!can_round_weight(gemm) || gemm.inputs[0].node == id) break;
      auto window = ir::compose(gemm.inputs[1].window, source.window);
      if (!window || !takes_layout(gemm, 1, *window)) break;
      windows.push_back(*std::move(window));
    }
    if (windows.size() < uses.users[id].size()) continue;
    for (size_t i = 0; i < windows.size(); ++i)
      graph.nodes[uses.users[id][i]].inputs[1] = {source.node, source.dtype, windows[i]};
    folded = true;
  }
  if (folded) ir::remove_dead_nodes(graph);
}

}  // namespace tarry::cpu
