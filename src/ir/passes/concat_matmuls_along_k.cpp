#include <algorithm>
#include <map>

#include "ir/library/matmul.h"
#include "ir/passes/passes.h"

namespace tarry::ir {
namespace {

// A matmul with a larger K does enough work to pay for its own pass over the sum. With more terms,
// the operands cost more memory than the saved time is worth.
constexpr int64_t kLargestK = 128;
constexpr size_t kMostTerms = 32;

// A term adds a matmul to the sum so far.
enum TermInput : uint8_t { kSum, kMatmulInput };
using Terms = std::vector<NodeId>;

class SumFinder {
 public:
  explicit SumFinder(const Graph& graph)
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

  // Returns for each node the sum that it is a term of, or -1.
  std::vector<int> find(std::vector<Terms>& sums) const {
    std::vector<int> sum_of(graph_.size(), -1);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_term(id)) continue;
      int sum = sum_of[graph_[id].inputs[kSum].node];
      if (sum < 0 || sums[sum].size() == kMostTerms || !continues(id, sums[sum].back()) ||
          !fits_in_memory(id, std::ssize(sums[sum]))) {
        sum = static_cast<int>(sums.size());
        sums.emplace_back();
      }
      sums[sum_of[id] = sum].push_back(id);
    }
    return sum_of;
  }

 private:
  const Node& matmul_of(NodeId term) const {
    return graph_[graph_[term].inputs[kMatmulInput].node];
  }

  bool is_term(NodeId id) const {
    const std::vector<Value>& in = graph_[id].inputs;
    return graph_[id].op == Op::Add && matmul_of(id).op == kMatmul &&
           uses_[in[kMatmulInput].node] == 1 && !graph_[in[kSum].node].is_version() &&
           std::ranges::all_of(matmul_of(id).inputs, [&](const Value& x) {
             return x.dtype == DType::F32 && overwritten_at_[x.node] > id;
           });
  }

  // Sizes are compared last, as each comparison is a guard.
  bool continues(NodeId term, NodeId previous) const {
    const std::vector<Value>& in = graph_[term].inputs;
    const Shape& shape = matmul_of(term).shape;
    const auto has_small_k = [&](NodeId id) {
      const Int k = matmul_of(id).inputs[0].size(2);
      return k <= kLargestK && 2 * k <= min(shape[1], shape[2]);
    };
    return uses_[previous] == 1 && shape[0] == 1 && shape == matmul_of(previous).shape &&
           in[kMatmulInput].window == graph_[previous].inputs[kMatmulInput].window &&
           in[kSum].window == row_major(graph_[previous].shape) && has_small_k(term) &&
           has_small_k(previous);
  }

  // Whether the operands of `count` terms like this one fit within the limit on added memory.
  bool fits_in_memory(NodeId term, int64_t count) const {
    const Node& gemm = matmul_of(term);
    const Int elements = count * gemm.inputs[0].size(2) * (gemm.shape[1] + gemm.shape[2]);
    return elements <= max(numel(gemm.shape), kMostAddedBytes / size_of(DType::F32));
  }

  const Graph& graph_;
  std::vector<int> uses_;
  std::vector<NodeId> overwritten_at_;
};

// A scratch matrix of [1, K, width] to which rows are appended.
struct Concatenation {
  Concatenation(Graph& graph, Int k, Int width)
      : whole{append_scratch(graph, k * width * size_of(DType::F32)), DType::F32,
              row_major({1, k, width})} {}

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
  const std::vector<int> sum_of = SumFinder(graph).find(sums);
  if (std::ranges::none_of(sums, [](const Terms& terms) { return terms.size() > 1; })) return;

  struct Operands {
    Value start;  // the sum before the first term
    Concatenation left, right;
  };
  std::map<int, Operands> open;
  rebuild(graph, [&](NodeId id, Node& node, Graph& merged) {
    if (sum_of[id] < 0 || sums[sum_of[id]].size() == 1) return;
    const Terms& terms = sums[sum_of[id]];
    Node gemm = merged[node.inputs[kMatmulInput].node];
    if (id == terms.front()) {
      Int k = 0;
      for (NodeId term : terms) k += graph[graph[term].inputs[kMatmulInput].node].inputs[0].size(2);
      open.emplace(
          sum_of[id],
          Operands{node.inputs[kSum], {merged, k, gemm.shape[1]}, {merged, k, gemm.shape[2]}});
    }
    auto& [start, left, right] = open.at(sum_of[id]);
    left.push(merged, transposed(gemm.inputs[0]), gemm.record);
    right.push(merged, gemm.inputs[1], gemm.record);
    if (id != terms.back()) return;
    gemm.inputs = {transposed(left.whole), right.whole};
    node.inputs[kMatmulInput].node = append(merged, std::move(gemm));
    node.inputs[kSum] = start;
  });
}

}  // namespace tarry::ir
