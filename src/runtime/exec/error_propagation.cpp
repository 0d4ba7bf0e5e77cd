#include "runtime/exec/error_propagation.h"

#include <algorithm>

namespace tarry::runtime {
namespace {

using Contents = Status::Contents;

FailurePtr whole(const FailurePtr& failure) { return failure->launch ? failure->launch : failure; }

}  // namespace

ErrorPropagation::ErrorPropagation(std::vector<Buffer*> buffers,
                                   std::function<Dependences()> describe, uint64_t raises_before)
    : buffers_(std::move(buffers)), describe_(std::move(describe)), raises_before_(raises_before) {
  if (std::ranges::all_of(buffers_, &Status::is_clean, &Buffer::status)) return;
  dependences_ = describe_();
  propagate();
}

void ErrorPropagation::fail(const std::vector<int>& ops, const std::exception_ptr& error) {
  if (std::ranges::all_of(ops, [&](int op) { return skips(op); })) return;
  if (!any()) dependences_ = describe_();
  errors_.resize(dependences_.ops.size());
  for (int op : ops) {
    if (!errors_[op]) errors_[op] = error;
  }
  propagate();
}

Buffer* ErrorPropagation::gradient_to_restart(int op) const {
  if (!any() || verdicts_[op] != Verdict::RestartsGradient) return nullptr;
  return buffers_[dependences_.effects_of(dependences_.ops[op])[0].slot];
}

FailurePtr ErrorPropagation::make_failure(const std::exception_ptr& error) {
  if (!launch_) launch_ = std::make_shared<Failure>(error);
  return std::make_shared<Failure>(error, launch_);
}

FailurePtr ErrorPropagation::for_skipped_write(const Dependences::Op& op, FailurePtr cause) {
  // The error was raised before this launch was recorded. Report it again, because it blocks a
  // write, and training must not stall silently.
  if (cause->is_raised() && cause->raised_at() <= raises_before_)
    cause = make_failure(cause->error);
  // Weights and gradients stay valid if a whole step is skipped, so one of its errors is enough.
  return op.has_guard || op.write_kind >= WriteKind::Gradient ? whole(cause) : cause;
}

void ErrorPropagation::propagate() {
  errors_.resize(dependences_.ops.size());
  verdicts_.assign(dependences_.ops.size(), Verdict::Runs);
  statuses_.clear();
  launch_.reset();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Status& status = buffers_[i]->status;
    statuses_.push_back(status.is_clean() || !dependences_.slots[i].defined ? Status() : status);
  }
  for (size_t index = 0; index < verdicts_.size(); ++index) {
    const Dependences::Op& op = dependences_.ops[index];
    const std::span effects = dependences_.effects_of(op);
    FailurePtr cause, unraised;
    for (const Effect& effect : effects) {
      const Status& status = statuses_[effect.slot];
      const bool stops = op.is_guard ? status.contents != Contents::Valid : status.is_poisoned();
      if (stops && effect.depends() && !cause) cause = status.failure;
      if (!stops && (effect.reads || effect.depends()) && status.raises_when_read())
        unraised = status.failure;
    }
    if (!cause && errors_[index]) cause = make_failure(errors_[index]);
    if (cause) verdicts_[index] = Verdict::Skipped;
    for (const Effect& effect : effects) {
      Status& status = statuses_[effect.slot];
      if (!effect.writes || (cause && status.is_poisoned())) continue;
      if (cause && effect.poisons) {
        status = {cause, Contents::Poisoned};
      } else if (cause) {
        FailurePtr failure = for_skipped_write(op, cause);
        if (!status.raises_when_read()) status.failure = std::move(failure);
        if (op.write_kind == WriteKind::FirstGradient) status.contents = Contents::NoGradient;
      } else if (effect.replaces || status.contents == Contents::Valid) {
        if (status.is_poisoned() && effect.reads) verdicts_[index] = Verdict::RestartsGradient;
        status = {unraised};
      }
    }
  }
}

FailurePtr ErrorPropagation::finish() {
  for (size_t i = 0; i < statuses_.size(); ++i) {
    if (dependences_.slots[i].output) buffers_[i]->status = statuses_[i];
  }
  return launch_;
}

}  // namespace tarry::runtime
