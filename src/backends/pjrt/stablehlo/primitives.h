// Translates the ops that compute, on operands that have already been read through their windows.
#pragma once

#include <span>

#include "backends/pjrt/stablehlo/writer.h"

namespace tarry::pjrt {

Tensor elementwise(ir::Op op, DType dtype, Tensors in);
Tensor philox(const Tensor& counter, Tensor key);

struct LibraryCall {
  Dims dims(const ir::Shape& shape) const { return dims_of(shape, replayed); }

  const ir::Node& node;
  Tensors inputs;
  std::span<const int64_t> replayed;
  // Translates a graph that the node holds. It takes the contents of that graph's buffers by slot,
  // and replaces those of its outputs.
  std::function<void(const ir::Graph&, Tensors& buffers)> translate_body = nullptr;
};

struct LibraryEntry {
  ir::Op op;
  Tensors (*translate)(const LibraryCall&);
};
using LibraryTable = ir::OpRegistry<LibraryEntry>;

// An entry is optional. On a plugin, a lowering declines if it needs an op that has none.
inline bool can_translate(ir::Op op) {
  return !ir::is_library(op) || LibraryTable::find(op) != nullptr;
}

}  // namespace tarry::pjrt
