// The steps that are written by hand instead of generated.
#pragma once

#include <functional>

#include "backends/cpu/library/gemm.h"
#include "backends/cpu/loop_step.h"

namespace tarry::cpu {

struct LibraryCall {
  const ir::Graph& graph;
  ir::NodeId id;
  const ir::Node& node;
  Numbers& numbers;
  std::vector<Access> inputs = {}, results = {};  // results are row-major
  std::vector<int64_t> constant_slots = {};       // for each input, as in Homes::constant_slot

  Array input(int i) const { return {inputs[i], numbers}; }
  Array result(int i = 0) const { return {results[i], numbers}; }
};

// A step whose result is a matrix of floats, on each block of which a kernel can run at once.
class ProductStep : public Step {
 public:
  void attach(std::unique_ptr<LoopStep> epilogue);

  std::optional<Access> matrix;  // set while an epilogue can be attached

 protected:
  Epilogue epilogue(const Context& context) const;
  std::string describe_epilogue(const int64_t* numbers) const;

 private:
  std::unique_ptr<LoopStep> epilogue_;
};

// Whether the node can take this input as it lies. If not, it gets a row-major copy.
bool takes_layout(const ir::Node& node, size_t input, const ir::Window& window);
std::unique_ptr<Step> make_library_step(const LibraryCall& call);

std::unique_ptr<Step> make_matmul(const LibraryCall& call);
std::unique_ptr<Step> make_convolution(const LibraryCall& call);
std::unique_ptr<Step> make_depthwise(const LibraryCall& call);
std::unique_ptr<Step> make_attention(const LibraryCall& call);

}  // namespace tarry::cpu
