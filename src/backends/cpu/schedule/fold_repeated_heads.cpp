#include "backends/cpu/schedule/fold_repeated_heads.h"

#include "backends/cpu/schedule/path.h"
#include "ir/library/attention.h"

namespace tarry::cpu {
namespace {

// The copy has the axes [batch, shared head, repeat, position, feature].
std::optional<ir::Value> shared_heads(const ir::Graph& graph, const ir::Value& operand) {
  const Path path(graph, operand);
  if (path.node().op != ir::Op::Copy || path.node().shape.size() != 5) return std::nullopt;
  const ir::Shape& sizes = operand.shape();
  for (ir::Int repeats : path.node().shape) {
    if (repeats == 1 || sizes[1] % repeats != 0) continue;
    auto source = path.past_copies().follow(
        ir::row_major({sizes[0], sizes[1] / repeats, repeats, sizes[2], sizes[3]}));
    if (!source || source->window.strides[2] != 0) continue;
    source->window = ir::permuted(source->window, {0, 1, 3, 4});
    return source;
  }
  return std::nullopt;
}

}  // namespace

void fold_repeated_heads(ir::Graph& graph) {
  replace_nodes(graph, [&](const ir::Node& node) -> std::optional<ir::Node> {
    if (node.op != ir::kAttention) return std::nullopt;
    const auto keys = shared_heads(graph, node.inputs[ir::kKey]),
               values = shared_heads(graph, node.inputs[ir::kValue]);
    if (!keys || !values || keys->size(1) != values->size(1)) return std::nullopt;
    ir::Node folded = node;
    folded.inputs[ir::kKey] = *keys, folded.inputs[ir::kValue] = *values;
    return folded;
  });
}

}  // namespace tarry::cpu
