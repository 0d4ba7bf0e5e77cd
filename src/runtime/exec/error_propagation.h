// Propagates the failures of one launch through its ops, as if each op had run alone. The outcome
// therefore depends neither on fusion nor on cuts, and is the same on every back end.
#pragma once

#include <functional>

#include "runtime/trace/dependences.h"

namespace tarry::runtime {

class ErrorPropagation {
 public:
  // `describe` is called only if there is a failure. `raises_before` is the value that
  // `Failure::raises()` had when the launch's first op was recorded.
  ErrorPropagation(std::vector<Buffer*> buffers, std::function<Dependences()> describe,
                   uint64_t raises_before = 0);

  // Marks the ops as failed, except for those that another failure skips anyway.
  void fail(const std::vector<int>& ops, const std::exception_ptr& error);

  // Whether an op has failed, or an earlier failure affects one of the launch's buffers.
  bool any() const { return !verdicts_.empty(); }
  bool skips(int op) const { return any() && verdicts_[op] == Verdict::Skipped; }
  // The poisoned gradient that the op adds to, which must be zeroed first, or null.
  Buffer* gradient_to_restart(int op) const;

  // Stores the status of each output buffer. Returns the failure to report, if there is a new one.
  FailurePtr finish();

 private:
  enum class Verdict : uint8_t { Runs, RestartsGradient, Skipped };

  void propagate();
  FailurePtr make_failure(const std::exception_ptr& error);
  FailurePtr for_skipped_write(const Dependences::Op& op, FailurePtr cause);

  std::vector<Buffer*> buffers_;
  std::function<Dependences()> describe_;
  uint64_t raises_before_;
  Dependences dependences_;
  std::vector<std::exception_ptr> errors_;  // of each op
  std::vector<Verdict> verdicts_;
  std::vector<Status> statuses_;  // of each slot, at the end
  FailurePtr launch_;
};

}  // namespace tarry::runtime
