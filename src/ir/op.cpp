// The primitives' rows and shape rules. The rules read sizes as hints, so they add no guards.
#include "ir/op.h"

#include <algorithm>

#include "ir/graph.h"

namespace tarry::ir {
namespace {

bool ends_with(const Shape& shape, const Shape& tail, size_t leading) {
  return shape.size() == leading + tail.size() &&
         std::equal(tail.begin(), tail.end(), shape.begin() + leading,
                    [](Int a, Int b) { return a.hint() == b.hint(); });
}

const char* any_shapes(const Node&) { return nullptr; }

// The first input has one more axis for each index. The indices start at input `kFirstIndex`.
template <size_t kFirstIndex>
const char* indexed_shapes(const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const size_t leading = i == 0 ? node.inputs.size() - kFirstIndex : 0;
    if (!ends_with(node.inputs[i].shape(), node.shape, leading)) return "shapes differ";
    if (i >= kFirstIndex && !is_index(node.inputs[i].dtype)) return "an index is not i32 or i64";
  }
  return nullptr;
}

const char* reduced_shapes(const Node& node) {
  const auto fits = [](Int out, Int in) { return out.hint() == 1 || out.hint() == in.hint(); };
  return std::ranges::equal(node.shape, node.inputs[0].shape(), fits) ? nullptr : "shapes differ";
}

}  // namespace

const char* same_shapes(const Node& node) {
  const auto fits = [&](const Value& x) {
    return x.dtype == DType::Opaque || ends_with(x.shape(), node.shape, 0);
  };
  return std::ranges::all_of(node.inputs, fits) ? nullptr : "shapes differ";
}

#define TARRY_ROW(op, name, kind, ...) OpInfo{#name, OpKind::kind, __VA_ARGS__},
constinit std::array<OpInfo, 256> op_table = {TARRY_PRIMITIVES(TARRY_ROW)};
#undef TARRY_ROW

Op define_library_op(const OpInfo& info) {
  const auto row = std::ranges::find(op_table, "", &OpInfo::name) - op_table.begin();
  op_table.at(row) = info;
  return static_cast<Op>(row);
}

int64_t work_of(const Node& node) {
  if (const auto work = info_of(node.op).work) return work(node);
  if (node.is_version()) return 0;
  return numel_hint(node.op == Op::Reduce ? node.inputs[0].shape() : node.shape);
}

}  // namespace tarry::ir
