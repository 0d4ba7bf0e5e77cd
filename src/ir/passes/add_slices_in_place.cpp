#include "ir/passes/passes.h"

namespace tarry::ir {
namespace {

bool is_plain_write(const Node& node) { return node.op == Op::Update && node.inputs.size() == 2; }

// A *term* is an addition whose second operand is zero but for one slice.
class Terms {
 public:
  explicit Terms(const Graph& graph) : graph_(graph), uses_(graph.size()) {
    for (const Node& node : graph.nodes) {
      for (const Value& input : node.inputs) ++uses_[input.node];
    }
  }

  // Whether it is a term, and all that reads the term to which it adds.
  bool continues(NodeId id) const {
    if (graph_[id].op != Op::Add) return false;
    const Value& sum = graph_[id].inputs[0];
    return uses_[sum.node] == 1 && is_term(sum.node) && is_term(id) &&
           graph_[sum.node].shape == graph_[id].shape && sum.window == row_major(sum.shape());
  }

 private:
  bool is_term(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op != Op::Add) return false;
    const Value& padded = node.inputs[1];
    const Node& slice = graph_[padded.node];
    if (!is_plain_write(slice) || graph_[slice.buffer].slot() != kScratchBuffer) return false;
    const Node& fill = graph_[slice.inputs[0].node];
    if (!is_plain_write(fill) || !fill.whole) return false;
    const Node& zero = graph_[fill.inputs[1].node];
    return zero.op == Op::Const && zero.as<ConstAttrs>().bits == 0 &&
           slice.inputs[0].dtype == node.dtype && padded.window == row_major(node.shape) &&
           graph_[slice.buffer].shape[0] == numel(node.shape) * size_of(node.dtype);
  }

  const Graph& graph_;
  std::vector<int> uses_;
};

// Makes a buffer with `sum + 0`, in which zeros have the sign that adding the padding gives them.
NodeId start_total(Graph& graph, const Node& term) {
  const NodeId buffer = append_scratch(graph, numel(term.shape) * size_of(term.dtype));
  const Window all = row_major(term.shape);
  Node sum = term;
  sum.inputs[1].node = append(
      graph, {.op = Op::Const, .dtype = term.dtype, .attributes = ConstAttrs{0}, .uniform = true});
  sum.inputs[1].window.strides = Shape(all.rank());
  return append(graph, {.op = Op::Update,
                        .shape = term.shape,
                        .inputs = {{buffer, term.dtype, all},
                                   {append(graph, std::move(sum)), term.dtype, all}},
                        .buffer = buffer,
                        .record = term.record,
                        .whole = true});
}

// Returns the write that adds the term's slice to that version of the total.
Node add_slice(Graph& graph, const Node& term, NodeId total) {
  Node write = graph[term.inputs[1].node];
  write.inputs[0].node = total;
  write.buffer = graph[total].buffer;
  write.record = term.record;
  const NodeId sum = append(graph, {.op = Op::Add,
                                    .dtype = term.dtype,
                                    .shape = write.shape,
                                    .inputs = write.inputs,
                                    .record = term.record});
  write.inputs[1] = {sum, term.dtype, row_major(write.shape)};
  return write;
}

}  // namespace

void add_slices_in_place(Graph& graph) {
  const Terms terms(graph);
  enum class Role : uint8_t { None, First, Later };
  std::vector<Role> roles(graph.size());
  bool any = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!terms.continues(id)) continue;
    Role& before = roles[graph[id].inputs[0].node];
    before = std::max(before, Role::First), roles[id] = Role::Later, any = true;
  }
  if (!any) return;
  rebuild(graph, [&](NodeId id, Node& node, Graph& rebuilt) {
    if (roles[id] == Role::None) return;
    node = add_slice(rebuilt, node,
                     roles[id] == Role::First ? start_total(rebuilt, node) : node.inputs[0].node);
  });
}

}  // namespace tarry::ir
