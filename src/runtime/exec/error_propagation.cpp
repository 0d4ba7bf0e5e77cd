#include "runtime/exec/error_propagation.h"

#include <algorithm>

#include "runtime/exec/effect.h"

namespace tarry::runtime {
namespace {

using Contents = Status::Contents;

FailurePtr whole(const FailurePtr& failure) { return failure->launch ? failure->launch : failure; }

}  // namespace

ErrorPropagation::ErrorPropagation(const Trace& launched) : trace_(launched) {
  const auto is_clean = [](const Slot& slot) { return slot.buffer->status.is_clean(); };
  if (!std::ranges::all_of(trace_.slots, is_clean)) propagate();
}

void ErrorPropagation::fail(std::span<const Record> records, const std::exception_ptr& error) {
  if (std::ranges::all_of(records, [&](const Record& record) { return skips(record); })) return;
  errors_.resize(trace_.records.size());
  for (const Record& record : records) {
    if (!errors_[record.position]) errors_[record.position] = error;
  }
  propagate();
}

FailurePtr ErrorPropagation::make_failure(const std::exception_ptr& error) {
  if (!launch_) launch_ = std::make_shared<Failure>(error);
  return std::make_shared<Failure>(error, launch_);
}

FailurePtr ErrorPropagation::for_skipped_write(const Record& record, FailurePtr cause) {
  // The user has seen this error and gone on with its results. Training must not stop in silence.
  if (cause->is_raised() && cause->raised_at() <= trace_.raises_before)
    cause = make_failure(cause->error);
  // Weights and gradients that missed a whole step are sound, so any one of its errors is enough.
  return record.guard >= 0 || record.write_kind >= WriteKind::Gradient ? whole(cause) : cause;
}

void ErrorPropagation::propagate() {
  errors_.resize(trace_.records.size());
  verdicts_.assign(trace_.records.size(), Verdict::Runs);
  statuses_.clear();
  launch_.reset();
  for (const Slot& slot : trace_.slots)
    statuses_.push_back(slot.buffer->status.is_clean() ? Status() : slot.buffer->status);
  Effects all(trace_);
  for (const Record& record : trace_.records) {
    const std::span effects = all.next(record);
    FailurePtr cause, unraised;
    for (const Effect& effect : effects) {
      const Status& status = statuses_[effect.slot];
      const bool stops =
          record.signature->is_guard ? status.contents != Contents::Valid : status.is_poisoned();
      if (stops && effect.depends() && !cause) cause = status.failure;
      if (!stops && (effect.reads || effect.depends()) && status.raises_when_read())
        unraised = status.failure;
    }
    if (!cause && errors_[record.position]) cause = make_failure(errors_[record.position]);
    if (cause) verdicts_[record.position] = Verdict::Skipped;
    for (const Effect& effect : effects) {
      Status& status = statuses_[effect.slot];
      if (!effect.writes || (cause && status.is_poisoned())) continue;
      if (cause && effect.poisons) {
        status = {cause, Contents::Poisoned};
      } else if (cause) {
        FailurePtr failure = for_skipped_write(record, cause);
        if (!status.raises_when_read()) status.failure = std::move(failure);
        if (record.write_kind == WriteKind::FirstGradient) status.contents = Contents::NoGradient;
      } else if (effect.replaces || status.contents == Contents::Valid) {
        if (status.is_poisoned() && effect.reads)
          verdicts_[record.position] = Verdict::RestartsGradient;
        status = {unraised};
      }
    }
  }
}

FailurePtr ErrorPropagation::finish() {
  for (size_t i = 0; i < trace_.slots.size(); ++i) {
    const Slot& slot = trace_.slots[i];
    if (slot.output()) slot.buffer->status = any() ? statuses_[i] : Status();
  }
  return launch_;
}

}  // namespace tarry::runtime
