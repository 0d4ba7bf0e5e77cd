// Translates the ops that compute, on operands that have already been read through their windows.
#pragma once

#include <optional>
#include <span>

#include "backends/pjrt/stablehlo/annotator.h"

namespace tarry::pjrt {

Tensor elementwise(ir::Op op, DType dtype, Tensors in);
// Correctly rounded, even where the hardware's division is not.
Tensor exact_quotient(const Tensor& a, const Tensor& b);

// Between [batch, head, position, feature] and [batch, position, head, feature], either way.
inline Tensor swap_heads(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

// What is known of an attention only at launch, and changes its text.
struct AttentionScalars {
  bool drops = false;
  std::optional<double> scale = {};  // if one is given, and only for cuDNN, which needs a constant

  bool operator==(const AttentionScalars&) const = default;
};

struct LibraryCall {
  Dims dims(const ir::Shape& shape) const { return dims_of(shape, replayed); }

  const ir::Node& node;
  const Target& target;
  std::span<const int64_t> replayed;
  Annotator& annotator;
  Tensors inputs = {};
  Tensors compact = {};           // the inputs, with size 1 on the axes along which they broadcast
  DType read_as = DType::Opaque;  // see `Analysis::read_as`
  AttentionScalars attention = {};
  // Translates a graph that the node holds. It takes the contents of that graph's buffers by slot,
  // and replaces those of its outputs.
  std::function<void(const ir::Graph&, Tensors& buffers)> translate_body = nullptr;
};

// Contracts one of the last two axes of each. The axes before those are batch axes. Half types are
// summed in float32, which is the result's dtype unless another is given.
Tensor dot(const Tensor& a, int64_t a_axis, const Tensor& b, int64_t b_axis,
           ir::Precision precision, std::optional<DType> dtype = std::nullopt);

struct LibraryEntry {
  ir::Op op;
  // Its results are converted to the node's dtypes.
  Tensors (*translate)(const LibraryCall&);
};
using LibraryTable = ir::OpRegistry<LibraryEntry>;

// An entry is optional. On a plugin, a lowering declines if it needs an op that has none.
inline bool can_translate(ir::Op op) {
  return !ir::is_library(op) || LibraryTable::find(op) != nullptr;
}

}  // namespace tarry::pjrt
