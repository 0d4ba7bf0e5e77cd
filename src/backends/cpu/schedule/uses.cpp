#include "backends/cpu/schedule/uses.h"

#include <algorithm>

namespace tarry::cpu {
namespace {

using ir::kNone;
using ir::NodeId;
using ir::Op;

constexpr int kLargestTree = 64;
// A node may be delayed past this many library nodes and reductions, however much memory that keeps
// alive.
constexpr int kFewBarriers = 2;

// Delaying such a node keeps two arrays alive instead of one, as in a long sum of matmuls.
bool joins_library_result(const ir::Graph& graph, const ir::Node& node) {
  const auto is_array = [&](const ir::Value& input) {
    return !graph[input.node].is_rematerialized() &&
           ir::numel(graph[input.node].shape) == ir::numel(node.shape);
  };
  return std::ranges::any_of(node.inputs,
                             [&](const ir::Value& x) { return is_library(graph[x.node].op); }) &&
         std::ranges::count_if(node.inputs, is_array) > 1;
}

ir::Int bytes_of(const ir::Node& node) { return ir::numel(node.shape) * size_of(node.dtype); }

// Counts the bytes of the stored temporaries that this node reads and no node from `end` on reads.
ir::Int bytes_freed_by(const ir::Graph& graph, const Uses& uses, NodeId id, NodeId end,
                       int depth = 0) {
  const ir::Node& node = graph[id];
  ir::Int bytes = 0;
  for (size_t i = 0; i < node.inputs.size() && depth < kLargestTree; ++i) {
    const ir::Value& edge = node.inputs[i];
    const ir::Node& source = graph[edge.node];
    if (source.is_rematerialized() || source.is_version() || uses.users[edge.node].back() >= end ||
        &*std::ranges::find(node.inputs, edge.node, &ir::Value::node) != &edge) {
      continue;
    }
    const bool stored = !is_inlinable(source) || needs_in_memory(node, i) ||
                        !reads_each_once(graph, edge) || uses.users[edge.node].size() > 1;
    bytes += stored ? bytes_of(source) : bytes_freed_by(graph, uses, edge.node, end, depth + 1);
  }
  return bytes;
}

}  // namespace

bool reads_each_once(const ir::Graph& graph, const ir::Value& edge) {
  return edge.window.offset == 0 && ir::numel(edge.shape()) == ir::numel(graph[edge.node].shape) &&
         ir::is_dense(edge.window);
}

void Uses::add(const ir::Graph& graph, NodeId id) {
  users.emplace_back();
  overwriter.push_back(kNone);
  root.push_back(id);
  next_library.push_back(id);
  next_barrier.push_back(id);
  const ir::Node& node = graph[id];
  for (const ir::Value& input : node.inputs) {
    if (users[input.node].empty() || users[input.node].back() != id)
      users[input.node].push_back(id);
  }
  if (node.op == Op::Update) overwriter[node.inputs[0].node] = id;
  if (node.op == Op::Result && node.is_version()) {
    overwriter[graph[node.inputs[0].node].inputs[node.result_number()].node] = node.inputs[0].node;
  }
}

NodeId Uses::barrier_after(NodeId id, int count, NodeId limit) const {
  for (; count > 0 && id < limit; --count) id = next_barrier[id + 1];
  return id;
}

Uses::Uses(const ir::Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) add(graph, id);
  std::vector<int> tree_size(graph.size(), 1);
  for (NodeId id = graph.size(), library = id, barrier = id; id-- > 0;) {
    next_barrier[id] = barrier =
        is_library(graph[id].op) || graph[id].op == Op::Reduce ? id : barrier;
    next_library[id] = library = is_library(graph[id].op) ? id : library;
    if (!is_inlinable(graph[id]) || users[id].empty()) continue;
    const NodeId tree = root[users[id].front()];
    const auto computes_it = [&](NodeId user) {
      for (size_t i = 0; i < graph[user].inputs.size(); ++i) {
        const ir::Value& edge = graph[user].inputs[i];
        if (edge.node == id && (needs_in_memory(graph[user], i) || !reads_each_once(graph, edge)))
          return false;
      }
      return root[user] == tree;
    };
    // A loop over chunks often takes a small part of each large result, and combines the parts at
    // its end. Delaying them until then would keep all the large results alive.
    const auto raises_peak_memory = [&] {
      const NodeId end = barrier_after(id, kFewBarriers + 1, tree);
      return end < tree && bytes_freed_by(graph, *this, id, end) > bytes_of(graph[id]);
    };
    if (tree_size[tree] < kLargestTree && std::ranges::all_of(users[id], computes_it) &&
        !(library < tree && joins_library_result(graph, graph[id])) && !raises_peak_memory()) {
      root[id] = tree;
      ++tree_size[tree];
    }
  }
}

}  // namespace tarry::cpu
