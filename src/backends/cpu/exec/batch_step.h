// One launch of a kernel for a whole list of tensors, as the foreach ops and optimizers ask for.
// Each tensor may be too small to divide, but together they keep all threads busy.
#pragma once

#include "backends/cpu/exec/loop_step.h"

namespace tarry::cpu {

class BatchStep : public Step {
 public:
  explicit BatchStep(std::unique_ptr<LoopStep> first) { add(std::move(first)); }

  // The same as `depends(step, *this)`, but quick for a large batch, whose storages are sorted.
  bool precedes(const Step& step) const;
  // Whether the step has the same kernel, and may run at the same time as all members.
  bool accepts(const LoopStep& step) const;
  void add(std::unique_ptr<LoopStep> step);

  int64_t work(const int64_t* numbers) const override;
  int64_t scratch_bytes(const int64_t* numbers, int threads) const override;
  void run(const Context& context) const override;
  std::string describe(const int64_t* numbers) const override;
  std::vector<const Step*> parts() const override;

 private:
  int64_t least_divided(const int64_t* numbers, int threads) const;
  int64_t task_scratch_bytes(const int64_t* numbers, int64_t limit) const;

  std::vector<std::unique_ptr<LoopStep>> members_;
  bool in_sequence_ = true;  // each member writes only to the part of one buffer after the last
};

}  // namespace tarry::cpu
