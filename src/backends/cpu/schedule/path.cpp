#include "backends/cpu/schedule/path.h"

#include <algorithm>

#include "backends/cpu/schedule/uses.h"
#include "ir/passes/passes.h"

namespace tarry::cpu {

Path Path::operator[](int input) const {
  Path longer = *this;
  longer.edges_.push_back(&node().inputs[input]);
  return longer;
}

std::optional<ir::Value> Path::follow(ir::Window window) const {
  if (node().is_rematerialized()) return std::nullopt;
  for (const ir::Value* edge : edges_) {
    auto composed = ir::compose(window, edge->window);
    if (!composed) return std::nullopt;
    window = *std::move(composed);
  }
  return ir::Value{edges_.back()->node, dtype(), std::move(window)};
}

void replace_nodes(ir::Graph& graph,
                   const std::function<std::optional<ir::Node>(const ir::Node&)>& rewrite) {
  std::optional<Uses> uses;  // most graphs have nothing to replace
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    std::optional<ir::Node> node = rewrite(graph[id]);
    if (!node) continue;
    if (!uses) uses.emplace(graph);
    const auto is_gone = [&](const ir::Value& x) {
      return uses->overwriter[x.node] != ir::kNone && uses->overwriter[x.node] < id;
    };
    if (std::ranges::none_of(node->inputs, is_gone)) graph.nodes[id] = *std::move(node);
  }
  if (uses) ir::remove_dead_nodes(graph);
}

}  // namespace tarry::cpu
