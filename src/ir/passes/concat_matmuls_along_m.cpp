#include <map>

#include "ir/library/matmul.h"
#include "ir/passes/passes.h"

namespace tarry::ir {
namespace {

// A matmul whose M is above the first limit gains little from a larger one.
constexpr int64_t kMostRows = 64, kLongestBatch = 64;

struct Batch {
  std::vector<NodeId> members;
  Int step = 0;  // from the left operand of one to that of the next
};

bool can_append(const Graph& graph, Batch& batch, const Node& next) {
  const Node& first = graph[batch.members.front()];
  const Value &rows = next.inputs[0], &first_rows = first.inputs[0];
  const int64_t count = std::ssize(batch.members);
  const Int distance = rows.window.offset - first_rows.window.offset;
  if (count == 1) batch.step = distance;
  // The weights are compared first: if they differ, the sizes of the rows leave no guard.
  return count < kLongestBatch && next.inputs[1].window == first.inputs[1].window &&
         rows.dtype == first_rows.dtype && batch.step > 0 && distance == count * batch.step &&
         rows.size(0) == 1 && rows.size(1) <= kMostRows && rows.shape() == first_rows.shape() &&
         rows.window.strides == first_rows.window.strides &&
         (count + 1) * numel(next.shape) * size_of(next.dtype) <= kMostAddedBytes;
}

// Makes the first member compute the results of all members, one after another.
void widen_first(Node& first, const Batch& batch) {
  const int64_t count = std::ssize(batch.members);
  Window &left = first.inputs[0].window, &right = first.inputs[1].window;
  if (left.sizes[1] == 1) left.strides[1] = batch.step;
  if (batch.step == left.sizes[1] * left.strides[1]) {
    first.shape[1] = left.sizes[1] *= count;
  } else {
    first.shape[0] = left.sizes[0] = right.sizes[0] = count;
    left.strides[0] = batch.step;
  }
}

}  // namespace

void concat_matmuls_along_m(Graph& graph) {
  std::map<std::pair<NodeId, NodeId>, std::vector<Batch>> by_operands;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op != kMatmul) continue;
    std::vector<Batch>& batches = by_operands[{node.inputs[0].node, node.inputs[1].node}];
    if (batches.empty() || !can_append(graph, batches.back(), node)) batches.emplace_back();
    batches.back().members.push_back(id);
  }

  std::map<NodeId, std::pair<NodeId, Int>> moved;  // to that node, and that far into it
  for (const auto& [operands, batches] : by_operands) {
    for (const Batch& batch : batches) {
      if (batch.members.size() == 1) continue;
      Node& first = graph.nodes[batch.members.front()];
      for (int64_t i = 1; i < std::ssize(batch.members); ++i)
        moved[batch.members[i]] = {batch.members.front(), i * numel(first.shape)};
      widen_first(first, batch);
    }
  }
  if (moved.empty()) return;
  for (Node& node : graph.nodes) {
    for (Value& input : node.inputs) {
      const auto place = moved.find(input.node);
      if (place == moved.end()) continue;
      input.node = place->second.first;
      input.window.offset += place->second.second;
    }
  }
  remove_dead_nodes(graph);
}

}  // namespace tarry::ir
