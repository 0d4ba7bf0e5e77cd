#include "backends/cpu/gemm/gemm_step.h"

#include <algorithm>

namespace tarry::cpu {

void GemmStep::attach(std::unique_ptr<LoopStep> epilogue) {
  absorb(*epilogue);
  epilogue_ = std::move(epilogue);
  matrix.reset();
}

void GemmStep::keep_result_private() {
  consumes_result_ = epilogue_ && std::ranges::count(epilogue_->writes, writes[0]) == 0;
}

Epilogue GemmStep::epilogue(const Context& context) const {
  if (!epilogue_) return {};
  Epilogue result{
      [this, &context](Range rows, Range columns) { epilogue_->run_tile(context, rows, columns); },
      epilogue_->operand_like_result(context, writes[0])};
  if (consumes_result_) {
    result.consume = [this, &context](Range rows, Range columns, float* block, int64_t ld) {
      const LoopStep::Substitute substitute{writes[0], block, ld};
      epilogue_->run_tile(context, rows, columns, &substitute);
    };
  }
  return result;
}

std::string GemmStep::describe_epilogue(const int64_t* numbers) const {
  return epilogue_ ? ", then " + epilogue_->describe(numbers) : "";
}

}  // namespace tarry::cpu
