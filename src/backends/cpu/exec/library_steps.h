// The steps that are written by hand instead of generated.
#pragma once

#include <functional>

#include "backends/cpu/exec/loop_step.h"
#include "backends/cpu/gemm/gemm.h"

namespace tarry::cpu {

struct LibraryCall {
  const ir::Graph& graph;
  ir::NodeId id;
  const ir::Node& node;
  Numbers& numbers;
  std::vector<Access> inputs = {}, results = {};  // results are row-major
  std::vector<int64_t> constant_slots =
      {};  // for each input, as in BufferAssignment::constant_slot

  Array input(int i) const { return {inputs[i], numbers}; }
  Array result(int i = 0) const { return {results[i], numbers}; }
  // A row-major input or result as a matrix, whose rows run along its last axis.
  Array rows_of(const Access& access) const {
    const ir::Shape& shape = access.window.sizes;
    const ir::Shape sizes = {ir::numel(shape) / shape.back(), shape.back()};
    return {{access.storage, access.dtype, {sizes, {sizes[1], 1}, access.window.offset}}, numbers};
  }
};

// A step whose result is a matrix of floats. An epilogue can run on each finished block.
class GemmStep : public Step {
 public:
  void attach(std::unique_ptr<LoopStep> epilogue);
  // Says that the result is a temporary that no other step uses, so that it need not be stored.
  void keep_result_private();

  std::optional<Access> matrix;  // set while an epilogue can be attached

 protected:
  Epilogue epilogue(const Context& context) const;
  std::string describe_epilogue(const int64_t* numbers) const;

 private:
  std::unique_ptr<LoopStep> epilogue_;
  bool consumes_result_ = false;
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
