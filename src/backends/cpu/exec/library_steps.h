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
};

// A step whose result is a matrix of floats, on each block of which a kernel can run at once.
class ProductStep : public Step {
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

// Whether the node can take this input as it lies. If not, it gets a row-major copy.
bool takes_layout(const ir::Node& node, size_t input, const ir::Window& window);
// Whether the node can take its second input in float32, and round it to the bfloat16 of its first.
bool can_round_weight(const ir::Node& node);
std::unique_ptr<Step> make_library_step(const LibraryCall& call);

std::unique_ptr<Step> make_matmul(const LibraryCall& call);
std::unique_ptr<Step> make_convolution(const LibraryCall& call);
std::unique_ptr<Step> make_depthwise(const LibraryCall& call);
std::unique_ptr<Step> make_attention(const LibraryCall& call);

}  // namespace tarry::cpu
