// The steps that are written by hand instead of generated.
#pragma once

#include "backends/cpu/exec/loop_step.h"

namespace tarry::cpu {

// What is known of the lifetime of an input's contents, for a step that packs it.
struct Constancy {
  int64_t slot = -1;   // as in `BufferAssignment::constant_slot`
  ir::Int rounds = 1;  // of the enclosing loop, if the input is the same in all of them
};

struct LibraryCall {
  const ir::Graph& graph;
  ir::NodeId id;
  const ir::Node& node;
  Numbers& numbers;
  KernelCache& kernels;
  std::vector<Access> inputs = {}, results = {};  // results are row-major
  std::vector<Constancy> constancy = {};          // of each input

  Array input(int i) const { return {inputs[i], numbers}; }
  Array result(int i = 0) const { return {results[i], numbers}; }
  // A row-major input or result as a matrix, whose rows run along its last axis.
  Array rows_of(const Access& access) const {
    const ir::Shape& shape = access.window.sizes;
    const ir::Shape sizes = {ir::numel(shape) / shape.back(), shape.back()};
    return {{access.storage, access.dtype, {sizes, {sizes[1], 1}, access.window.offset}}, numbers};
  }
};

inline bool is_row_major(const ir::Node&, size_t, const ir::Window& window) {
  return window.strides == ir::row_major(window.sizes).strides;
}

// How the back end runs an op that is not generated. A file registers its ops with
// `const LibraryTable kTable = {{op, make_step<ItsStep>}};`
struct LibraryEntry {
  ir::Op op;
  std::unique_ptr<Step> (*make)(const LibraryCall&);
  // Whether the step can read an input through this window. If not, it gets a row-major copy.
  // Without this function, it takes any strides.
  bool (*takes_layout)(const ir::Node&, size_t input, const ir::Window&) = nullptr;
  // Whether it can take its second input in float32, and round it to the bfloat16 of its first.
  bool (*can_round_weight)(const ir::Node&) = nullptr;
};
using LibraryTable = ir::OpRegistry<LibraryEntry>;

template <typename ItsStep>
std::unique_ptr<Step> make_step(const LibraryCall& call) {
  return std::make_unique<ItsStep>(call);
}

// These ask the node's entry.
bool takes_layout(const ir::Node& node, size_t input, const ir::Window& window);
bool can_round_weight(const ir::Node& node);
std::unique_ptr<Step> make_library_step(const LibraryCall& call);

}  // namespace tarry::cpu
