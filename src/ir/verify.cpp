// The rules of the IR, in executable form. Sizes are read as hints, so verifying adds no guards.
#include <algorithm>

#include "ir/error.h"
#include "ir/graph.h"

namespace tarry::ir {
namespace {

bool ends_with(const Shape& shape, const Shape& tail, size_t leading) {
  return shape.size() == leading + tail.size() &&
         std::equal(tail.begin(), tail.end(), shape.begin() + leading,
                    [](Int a, Int b) { return a.hint() == b.hint(); });
}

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

const char* check_shapes(const Node& node) {
  const bool indexes = node.op == Op::Gather || node.op == Op::Update;
  if (!indexes && !is_elementwise(node.op)) return nullptr;
  const size_t first_index = node.op == Op::Gather ? 1 : 2;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const size_t leading = indexes && i == 0 ? node.inputs.size() - first_index : 0;
    if (!ends_with(node.inputs[i].shape(), node.shape, leading)) return "shapes differ";
    if (indexes && i >= first_index && node.inputs[i].dtype != DType::I64) {
      return "an index is not i64";
    }
  }
  return nullptr;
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
    report(check_shapes(node));
    if (node.op == Op::Update) overwritten[node.inputs[0].node] = true;
    if (node.op == Op::Result && node.is_version()) {
      overwritten[graph[node.inputs[0].node].inputs[node.index].node] = true;
    }
  }
}

}  // namespace tarry::ir
