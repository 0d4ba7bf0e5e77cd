#include "backends/cpu/schedule/fold_dequantization.h"

#include "backends/cpu/schedule/path.h"
#include "ir/library/quantized_matmul.h"

namespace tarry::cpu {
namespace {

using ir::DType;
using ir::Op;
using ir::Value;

// Any type of two bytes or more holds an int8 exactly, and the difference of two as well.
Path past_widening(const Path& path) {
  const Op op = path.node().op;
  const bool widens = op == Op::Cast && ir::size_of(path.dtype()) > 1;
  return op == Op::Copy || widens ? past_widening(path[0]) : path;
}

bool holds_codes(const Path& path) { return past_widening(path).dtype() == DType::I8; }

Value matrix(const Value& x, int row_axis, int column_axis) {
  return {x.node, x.dtype, ir::permuted(x.window, {row_axis, column_axis})};
}

struct Product {
  std::vector<Value> inputs;
  ir::QuantizedAttrs attrs;
};

// weight = [round to bfloat16] ((codes [- zeros]) [* scales])
struct Dequantization {
  static std::optional<Dequantization> match(Path path) {
    Dequantization found{path.past_copies()};
    if (found.codes.node().op == Op::Cast && path.dtype() == DType::BF16 &&
        found.codes[0].past_copies().node().op == Op::Mul) {
      found.codes = found.codes[0].past_copies();
      found.rounds = true;
    }
    if (found.codes.node().op == Op::Mul) {
      if (found.codes.dtype() != DType::F32 || found.codes.node().uniform) return std::nullopt;
      found.last_axis = found.codes.node().shape.empty() ? 1 : found.codes.node().shape.back();
      found.scales = found.codes[1];
      found.codes = found.codes[0];
    }
    found.codes = past_widening(found.codes);
    if (found.codes.node().op == Op::Sub && found.codes.dtype() == DType::F32 &&
        holds_codes(found.codes[1])) {
      found.zeros = found.codes[1];
      found.codes = past_widening(found.codes[0]);
    }
    return found.codes.dtype() == DType::I8 ? std::optional(found) : std::nullopt;
  }

  std::optional<Product> in_groups(const ir::Node& matmul, ir::Int group) const {
    const ir::Int depth = matmul.inputs[1].size(1), columns = matmul.inputs[1].size(2);
    if (depth % group != 0 || (group != depth && group % ir::kCodeBlock != 0)) return std::nullopt;
    const ir::Window grouped =
        ir::make_window({columns, depth / group, group}, {1, group * columns, columns}, 0);
    const auto stored = codes.follow(grouped);
    if (!stored || stored->window.strides[2] != 1 ||
        (group != depth && stored->window.strides[1] != group)) {
      return std::nullopt;
    }
    Product product{{matrix(matmul.inputs[0], 1, 2), matrix(*stored, 0, 2)}, {group}};
    product.inputs[1].window.sizes[1] = depth;
    product.attrs.rounds = rounds;
    const auto add = [&](const std::optional<Path>& path, int& position) {
      if (!path) return true;
      const auto values = path->follow(grouped);
      if (!values || values->window.strides[2] != 0) return false;
      position = static_cast<int>(product.inputs.size());
      product.inputs.push_back(matrix(*values, 0, 1));
      return true;
    };
    if (!add(scales, product.attrs.scales) || !add(zeros, product.attrs.zeros)) return std::nullopt;
    return product;
  }

  Path codes;
  std::optional<Path> scales = {}, zeros = {};
  bool rounds = false;
  ir::Int last_axis = 1;  // of the product with the scales
};

std::optional<Product> match_floats(const ir::Graph& graph, const ir::Node& node) {
  if (node.op != ir::kMatmul || node.dtype != DType::F32) return std::nullopt;
  const auto weight = Dequantization::match({graph, node.inputs[1]});
  if (!weight || node.shape[0] != 1) return std::nullopt;
  auto product = weight->in_groups(node, node.inputs[1].size(1));
  return product || !weight->scales ? product : weight->in_groups(node, weight->last_axis);
}

// A matmul of integers is lowered as a sum along K of products, with the axes [1, M, K, N].
std::optional<Product> match_integers(const ir::Graph& graph, const ir::Node& node) {
  if (node.op != Op::Reduce || node.combine != ir::Combine::Sum || node.dtype != DType::I32 ||
      node.shape.size() != 4) {
    return std::nullopt;
  }
  const Path terms(graph, node.inputs[0]);
  if (terms.node().op != Op::Mul || !holds_codes(terms[0]) || !holds_codes(terms[1]))
    return std::nullopt;
  const ir::Shape& all = node.inputs[0].shape();
  if (all[0] != 1 || node.shape != ir::Shape{1, all[1], 1, all[3]}) return std::nullopt;
  const auto left = past_widening(terms[0]).follow(ir::row_major(all)),
             right = past_widening(terms[1]).follow(ir::row_major(all));
  if (!left || !right || left->window.strides[3] != 0 || right->window.strides[1] != 0)
    return std::nullopt;
  return Product{{matrix(*left, 1, 2), matrix(*right, 3, 2)}, {all[2]}};
}

}  // namespace

void fold_dequantization(ir::Graph& graph) {
  replace_nodes(graph, [&](const ir::Node& node) -> std::optional<ir::Node> {
    auto product = match_floats(graph, node);
    if (!product) product = match_integers(graph, node);
    if (!product) return std::nullopt;
    return ir::Node{.op = ir::kQuantizedMatmul,
                    .dtype = node.dtype,
                    .shape = {product->inputs[0].size(0), product->inputs[1].size(0)},
                    .inputs = std::move(product->inputs),
                    .attributes = product->attrs,
                    .record = node.record};
  });
}

}  // namespace tarry::cpu
