#include "ir/graph.h"

#include <sstream>

namespace tarry::ir {

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (size_t i = 0; i < shape.size(); ++i) out << (i > 0 ? "," : "") << shape[i].hint();
  return out << ']';
}

std::vector<NodeId> Graph::results_of(NodeId id) const {
  if (nodes[id].dtype != DType::Opaque) return {id};
  std::vector<NodeId> results;
  while (++id < size() && nodes[id].op == Op::Result) results.push_back(id);
  return results;
}

std::string to_string(const Graph& graph) {
  std::ostringstream out;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    out << '%' << id << ": " << name_of(node.dtype) << node.shape << " = " << name_of(node.op);
    out << name_of(node.combine);
    if (const auto print = info_of(node.op).attributes.print) print(out, node);
    if (node.after != kNone) out << " after %" << node.after;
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
