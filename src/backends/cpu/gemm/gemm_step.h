// A step whose result is a matrix of floats. An epilogue can run on each finished block.
#pragma once

#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/gemm/gemm.h"

namespace tarry::cpu {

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

}  // namespace tarry::cpu
