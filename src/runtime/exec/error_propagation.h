// Follows the failures of one launch through its records, as if each had run alone. So the outcome
// depends neither on fusion nor on cuts, and is the same on every back end.
#pragma once

#include "runtime/trace/trace.h"

namespace tarry::runtime {

// The records that it is given may be those of any part of the launch.
class ErrorPropagation {
 public:
  explicit ErrorPropagation(const Trace& launched);

  // It has no effect on a record that turns out to be skipped for another failure.
  void fail(const Record& record, std::exception_ptr error) { fail({&record, 1}, error); }
  void fail(std::span<const Record> records, const std::exception_ptr& error);

  // False as long as nothing has failed, and no earlier failure bears on the launch's buffers.
  bool any() const { return !verdicts_.empty(); }
  bool skips(const Record& record) const { return verdict(record) == Verdict::Skipped; }
  // Whether the record adds to a poisoned gradient, which must be zeroed first.
  bool restarts_gradient(const Record& record) const {
    return verdict(record) == Verdict::RestartsGradient;
  }

  // Gives the buffers their status. Returns the failure to report, if there is a new one.
  FailurePtr finish();

 private:
  enum class Verdict : uint8_t { Runs, RestartsGradient, Skipped };

  Verdict verdict(const Record& record) const {
    return any() ? verdicts_[record.position] : Verdict::Runs;
  }
  void propagate();
  FailurePtr make_failure(const std::exception_ptr& error);
  FailurePtr for_skipped_write(const Record& record, FailurePtr cause);

  const Trace& trace_;
  std::vector<std::exception_ptr> errors_;  // of each record
  std::vector<Verdict> verdicts_;
  std::vector<Status> statuses_;  // of each slot, at the end
  FailurePtr launch_;
};

}  // namespace tarry::runtime
