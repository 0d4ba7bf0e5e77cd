#include <algorithm>

#include "ir/library/matmul.h"
#include "ir/passes/passes.h"

namespace tarry::ir {
namespace {

// Beyond this depth a product is worth its own pass over the sum, and beyond this many its
// operands take more memory than is saved in time.
constexpr int64_t kMostDepth = 128;
constexpr size_t kMostTerms = 32;

// A term is `fma(product, factor, sum so far)`, which is what adding a product becomes.
enum TermInput : uint8_t { kProduct, kFactor, kSum };
using Terms = std::vector<NodeId>;

class Finder {
 public:
  explicit Finder(const Graph& graph)
      : graph_(graph), uses_(graph.size()), overwritten_at_(graph.size(), graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      for (const Value& input : node.inputs) {
        ++uses_[input.node];
        if (node.op == Op::Call || (node.op == Op::Update && &input == node.inputs.data()))
          overwritten_at_[input.node] = std::min(overwritten_at_[input.node], id);
      }
    }
  }

  // For each node, the sum that it is a term of, or -1.
  std::vector<int> find(std::vector<Terms>& sums) const {
    std::vector<int> sum_of(graph_.size(), -1);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_term(id)) continue;
      int sum = sum_of[graph_[id].inputs[kSum].node];
      if (sum < 0 || sums[sum].size() == kMostTerms || !continues(id, sums[sum].back()) ||
          !fits(id, std::ssize(sums[sum]))) {
        sum = static_cast<int>(sums.size());
        sums.emplace_back();
      }
      sums[sum_of[id] = sum].push_back(id);
    }
    return sum_of;
  }

 private:
  const Node& product_of(NodeId term) const { return graph_[graph_[term].inputs[kProduct].node]; }

  bool is_term(NodeId id) const {
    const std::vector<Value>& in = graph_[id].inputs;
    return graph_[id].op == Op::Fma && product_of(id).op == kMatmul &&
           uses_[in[kProduct].node] == 1 && graph_[in[kFactor].node].uniform &&
           !graph_[in[kSum].node].is_version() &&
           std::ranges::all_of(product_of(id).inputs, [&](const Value& x) {
             return x.dtype == DType::F32 && overwritten_at_[x.node] > id;
           });
  }

  // Sizes are compared last, as each comparison is a guard.
  bool continues(NodeId term, NodeId previous) const {
    const std::vector<Value>& in = graph_[term].inputs;
    const Shape& shape = product_of(term).shape;
    const auto is_shallow = [&](NodeId id) {
      const Int depth = product_of(id).inputs[0].size(2);
      return depth <= kMostDepth && 2 * depth <= min(shape[1], shape[2]);
    };
    return uses_[previous] == 1 && shape[0] == 1 && shape == product_of(previous).shape &&
           in[kProduct].window == graph_[previous].inputs[kProduct].window &&
           in[kSum].window == row_major(graph_[previous].shape) && is_shallow(term) &&
           is_shallow(previous);
  }

  // Whether the operands of so many terms like this one may be kept beside their sum.
  bool fits(NodeId term, int64_t count) const {
    const Node& product = product_of(term);
    const Int operands = count * product.inputs[0].size(2) * (product.shape[1] + product.shape[2]);
    return operands <= max(numel(product.shape), kMostAddedBytes / size_of(DType::F32));
  }

  const Graph& graph_;
  std::vector<int> uses_;
  std::vector<NodeId> overwritten_at_;
};

NodeId append(Graph& graph, Node node) {
  graph.nodes.push_back(std::move(node));
  return graph.size() - 1;
}

// A scratch matrix of [1, depth, width] that is filled from the top.
struct Stack {
  Stack(Graph& graph, Int depth, Int width)
      : whole{graph.size(), DType::F32, row_major({1, depth, width})} {
    append(graph, {.op = Op::Buffer,
                   .shape = {depth * width * size_of(DType::F32)},
                   .attributes = BufferAttrs{kScratchBuffer},
                   .buffer = whole.node});
  }

  void push(Graph& graph, const Value& rows, int record) {
    Value place{whole.node, DType::F32, row_major(rows.shape())};
    place.window.offset = filled;
    filled += numel(rows.shape());
    whole.node = append(graph, {.op = Op::Update,
                                .shape = rows.shape(),
                                .inputs = {place, rows},
                                .buffer = graph[whole.node].buffer,
                                .record = record});
  }

  Value whole;
  Int filled = 0;
};

Value transposed(const Value& x) { return {x.node, x.dtype, permuted(x.window, {0, 2, 1})}; }

}  // namespace

void concat_matmuls_along_k(Graph& graph) {
  std::vector<Terms> sums;
  const std::vector<int> sum_of = Finder(graph).find(sums);
  if (std::ranges::none_of(sums, [](const Terms& terms) { return terms.size() > 1; })) return;

  Graph merged{{}, {}, std::move(graph.checks), std::move(graph.conditions)};
  std::vector<NodeId> moved_to(graph.size());
  std::vector<std::vector<Stack>> stacks(sums.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    moved_to[id] = merged.size();
    renumber(node, moved_to);
    if (sum_of[id] >= 0 && sums[sum_of[id]].size() > 1) {
      const Terms& terms = sums[sum_of[id]];
      std::vector<Stack>& sides = stacks[sum_of[id]];
      Node product = merged[node.inputs[kProduct].node];
      if (id == terms.front()) {
        Int depth = 0;
        for (NodeId term : terms)
          depth += graph[graph[term].inputs[kProduct].node].inputs[0].size(2);
        for (int axis : {1, 2}) sides.emplace_back(merged, depth, product.shape[axis]);
      }
      const Shape& shape = product.inputs[1].shape();
      const Value factor{node.inputs[kFactor].node, DType::F32, {shape, Shape(3), 0}};
      const NodeId scaled = append(merged, {.op = Op::Mul,
                                            .dtype = DType::F32,
                                            .shape = shape,
                                            .inputs = {product.inputs[1], factor},
                                            .record = product.record});
      sides[0].push(merged, transposed(product.inputs[0]), product.record);
      sides[1].push(merged, {scaled, DType::F32, row_major(shape)}, product.record);
      if (id == terms.back()) {
        product.inputs = {transposed(sides[0].whole), sides[1].whole};
        node.inputs[kProduct].node = append(merged, std::move(product));
        node.op = Op::Add;
        node.inputs = {merged[moved_to[terms.front()]].inputs[kSum], node.inputs[kProduct]};
      }
    }
    moved_to[id] = append(merged, std::move(node));
  }
  for (NodeId id : graph.outputs) merged.outputs.push_back(moved_to[id]);
  graph = std::move(merged);
  remove_dead_nodes(graph);
}

}  // namespace tarry::ir
