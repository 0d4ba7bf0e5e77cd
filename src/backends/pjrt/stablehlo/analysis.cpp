#include "backends/pjrt/stablehlo/analysis.h"

#include <algorithm>

#include "backends/pjrt/stablehlo/writer.h"
#include "ir/library/pool.h"

namespace tarry::pjrt {
namespace {

using ir::Combine;
using ir::Node;
using ir::NodeId;
using ir::Op;

Range all_of(DType dtype) {
  if (dtype != DType::Bool && !ir::is_integer(dtype)) return {};
  return {ir::lowest(dtype), ir::highest(dtype)};
}

Range hull(std::initializer_list<int64_t> numbers) {
  return {std::min(numbers), std::max(numbers)};
}

// The operands fit in 32 bits, so nothing here overflows.
Range of_arithmetic(Op op, Range a, Range b) {
  switch (op) {
    case Op::Add: return {a.least + b.least, a.most + b.most};
    case Op::Sub: return {a.least - b.most, a.most - b.least};
    case Op::Mul:
      return hull({a.least * b.least, a.least * b.most, a.most * b.least, a.most * b.most});
    case Op::Neg: return {-a.most, -a.least};
    case Op::Abs: return {0, std::max(-a.least, a.most)};
    case Op::Div:
    case Op::Rem: return b.least > 0 ? hull({a.least, a.most, 0}) : Range();
    default: return {};
  }
}

}  // namespace

Analysis::Analysis(const ir::Graph& graph, std::span<const int64_t> replayed)
    : graph_(graph), replayed_(replayed), facts_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    facts_[id].range =
        node.dtype == DType::I64 && !node.is_version() ? infer_range(node) : all_of(node.dtype);
  }
  for (NodeId id = graph.size(); id-- > 0;) note_reads(id);
}

Range Analysis::range_of(const ir::Value& edge) const {
  if (graph_[edge.node].is_version()) return all_of(edge.dtype);
  if (graph_[edge.node].op != Op::Iota) return facts_[edge.node].range;
  const int64_t first = edge.window.offset.in(replayed_);
  Range range{first, first};
  for (int axis = 0; axis < edge.rank(); ++axis) {
    const int64_t step = edge.window.strides[axis].in(replayed_);
    if (!Range{-step, step}.fits_32_bits()) return {};
    (step < 0 ? range.least : range.most) += (edge.size(axis).in(replayed_) - 1) * step;
  }
  return range;
}

Range Analysis::infer_range(const Node& node) const {
  if (node.op == Op::Const) return hull({node.as<ir::ConstAttrs>().bits});
  if (node.op == Op::Size) return hull({node.as<ir::SizeAttrs>().size.in(replayed_)});
  if (node.inputs.empty()) return {};
  const Range a = range_of(node.inputs[node.op == Op::Select ? 1 : 0]),
              b = range_of(node.inputs.back());
  if (node.op == ir::kPoolPosition) return b;
  switch (node.op) {
    case Op::Copy:
    case Op::Cast:
    case Op::Gather: return a;
    case Op::Select: return hull({a.least, a.most, b.least, b.most});
    case Op::Min: return {std::min(a.least, b.least), std::min(a.most, b.most)};
    case Op::Max: return {std::max(a.least, b.least), std::max(a.most, b.most)};
    case Op::And: return b.least >= 0 ? Range{0, b.most} : Range();
    case Op::Shr: return b.least == 32 && b.most == 32 ? all_of(DType::I32) : Range();
    case Op::Reduce: {
      if (node.combine >= Combine::Min) return a;
      const Range terms{0, count_of(dims_of(node.inputs[0].shape(), replayed_))};
      const bool is_small =
          node.combine == Combine::Sum && a.fits_32_bits() && terms.fits_32_bits();
      return is_small ? of_arithmetic(Op::Mul, a, terms) : Range();
    }
    default: return a.fits_32_bits() && b.fits_32_bits() ? of_arithmetic(node.op, a, b) : Range();
  }
}

DType Analysis::held_type(const ir::Value& edge) const {
  return edge.dtype == DType::I64 && range_of(edge).fits_32_bits() ? DType::I32 : edge.dtype;
}

DType Analysis::held_type(NodeId id) const { return held_type({id, graph_[id].dtype, {}}); }

void Analysis::note_reads(NodeId reader) {
  const Node& node = graph_[reader];
  const bool rounds = node.op == Op::Floor || node.op == Op::Ceil || node.op == Op::Trunc ||
                      node.op == Op::Round || (node.op == Op::Cast && ir::is_integer(node.dtype));
  const bool passes_on =
      node.op == Op::Cast || node.op == Op::Copy || node.op == Op::Add || node.op == Op::Sub;
  if (node.op == Op::Philox) facts_[node.inputs[0].node].is_counter = true;
  for (const ir::Value& input : node.inputs) {
    Facts& read = facts_[input.node];
    if (rounds || (passes_on && facts_[reader].is_truncated)) read.is_truncated = true;
    const DType dtype = node.op == Op::Cast ? node.dtype : input.dtype;
    read.read_as = read.read_as == DType::Opaque || read.read_as == dtype ? dtype : input.dtype;
  }
}

DType Analysis::read_as(NodeId id) const {
  return facts_[id].read_as == DType::Opaque ? graph_[id].dtype : facts_[id].read_as;
}

bool Analysis::risks_simplification(const Node& node, size_t operand) const {
  const auto producer = [&](size_t i) -> const Node& {
    NodeId id = node.inputs[i].node;
    while (graph_[id].op == Op::Copy) id = graph_[id].inputs[0].node;
    return graph_[id];
  };
  if (!ir::is_float(node.dtype)) return false;
  const Node& made = producer(operand);
  const bool is_power = made.op == Op::Exp || made.op == Op::Exp2 || made.op == Op::Pow;
  switch (node.op) {
    case Op::Div: return made.op == Op::Div || (operand == 1 && (is_power || made.op == Op::Const));
    case Op::Mul: return operand == 1 && made.op == Op::Exp && producer(0).op == Op::Exp;
    case Op::Log:
    case Op::Log2:
    case Op::Log10:
    case Op::Pow: return is_power || made.op == Op::Sqrt;
    case Op::Sqrt: return made.op == Op::Mul && made.inputs[0].node == made.inputs[1].node;
    default: return false;
  }
}

}  // namespace tarry::pjrt
