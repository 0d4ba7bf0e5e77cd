#include "ir/graph.h"

#include <array>
#include <sstream>

namespace tarry::ir {
namespace {

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (size_t i = 0; i < shape.size(); ++i) out << (i > 0 ? "," : "") << shape[i].hint();
  return out << ']';
}

void print_attributes(std::ostream& out, const Node& node) {
  constexpr std::array kCombines = {"", ".sum", ".product", ".min", ".max"};
  out << kCombines[static_cast<int>(node.combine)];
  if (node.op == Op::Const && is_float(node.dtype)) {
    out << ' ' << node.real;
  } else if (node.op <= Op::Param && node.op != Op::Update) {
    out << ' ' << node.index;
  }
  if (!node.params.empty()) out << ' ' << node.params;
  if (node.after != kNone) out << " after %" << node.after;
}

}  // namespace

std::string_view name_of(Op op) {
#define TARRY_NAME(op, name) #name,
  return std::array{TARRY_OPS(TARRY_NAME)}[static_cast<int>(op)];
#undef TARRY_NAME
}

std::string to_string(const Graph& graph) {
  std::ostringstream out;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    out << '%' << id << ": " << name_of(node.dtype) << node.shape << " = " << name_of(node.op);
    print_attributes(out, node);
    for (const Value& input : node.inputs) {
      const Window& window = input.window;
      out << " %" << input.node;
      if (window.rank() > 0) out << window.sizes << ':' << window.strides;
      if (window.offset.hint() != 0) out << '+' << window.offset.hint();
    }
    out << '\n';
  }
  out << "outputs";
  for (NodeId id : graph.outputs) out << " %" << id;
  return out.str() + '\n';
}

}  // namespace tarry::ir
