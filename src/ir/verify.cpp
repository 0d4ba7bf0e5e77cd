// The rules of the IR, in executable form. Sizes are read as hints, so verifying adds no guards.
#include "ir/error.h"
#include "ir/graph.h"

namespace tarry::ir {
namespace {

const char* check_edge(const Node& source, const Value& edge) {
  if (edge.dtype == DType::Opaque || source.op == Op::Iota) return nullptr;
  if (numel_hint(edge.shape()) == 0) return "an input has no elements";
  int64_t last = edge.window.offset.hint();
  for (int axis = 0; axis < edge.rank(); ++axis) {
    if (edge.window.strides[axis].hint() < 0) return "a stride is negative";
    last += (edge.size(axis).hint() - 1) * edge.window.strides[axis].hint();
  }
  if (source.is_version()) return nullptr;
  if (edge.dtype != source.dtype) return "an edge changes the dtype of a value";
  return last < numel_hint(source.shape) ? nullptr : "a window reaches past its value";
}

const char* check_row(const Node& node) {
  const OpInfo& info = info_of(node.op);
  const auto matches = info.attributes.matches;
  if (matches != nullptr ? !matches(node.attributes) : node.attributes.has_value())
    return "its attributes are not of its op's type";
  // A library op got its shapes from its rule. Asking that again would add guards.
  return is_library(node.op) ? nullptr : info.check_shapes(node);
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<bool> overwritten(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto report = [&](const char* fault) {
      if (fault == nullptr) return;
      fail("node " + std::to_string(id) + " (" + std::string(name_of(node.op)) + "): " + fault);
    };
    for (const Value& input : node.inputs) {
      if (input.node < 0 || input.node >= id) report("an input does not come before it");
      if (overwritten[input.node]) report("it reads a version that has been overwritten");
      report(check_edge(graph[input.node], input));
    }
    report(check_row(node));
    if (node.op == Op::Update) overwritten[node.inputs[0].node] = true;
    if (node.op == Op::Result && node.is_version()) {
      overwritten[graph[node.inputs[0].node].inputs[node.result_number()].node] = true;
    }
  }
}

}  // namespace tarry::ir
