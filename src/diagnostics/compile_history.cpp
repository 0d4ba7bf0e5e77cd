#include "diagnostics/compile_history.h"

#include "support/locks.h"
#include "support/settings.h"

namespace tarry::diagnostics {

void CompileHistory::count_launch() {
  constexpr int kLaunchesThatEndAStreak = 100;
  if (streak_ == 0) return;
  const std::lock_guard lock(mutex_of(Rank::CompileHistory));
  if (launches_with_sites_ > 0) --launches_with_sites_;
  if (++quiet_launches_ < kLaunchesThatEndAStreak) return;
  compiles_at_.clear();
  streak_ = 0;
}

Difference CompileHistory::add(const runtime::Trace& trace,
                               const std::shared_ptr<const runtime::Program>& program,
                               bool compare) {
  TraceFingerprint fingerprint(trace);
  const std::lock_guard lock(mutex_of(Rank::CompileHistory));
  std::erase_if(compiled_, [](const Compiled& old) { return old.program.expired(); });
  if (count_compile(trace.site)) {
    const Difference change = compare_with_nearest(fingerprint);
    warn(change.site != nullptr ? change.site : trace.site,
         "tarry: the step that ends at " + to_string(trace.site) +
             " keeps compiling. Its latest change" +
             (change.site != nullptr ? ", at " + to_string(change.site) : "") + ": " + change.text +
             ". `python -m tarry explain` lists them all.");
  }
  Difference difference = compare ? compare_with_nearest(fingerprint) : Difference();
  compiled_.push_back({program, program->number, std::move(fingerprint)});
  return difference;
}

// Ties go to the most recent program.
Difference CompileHistory::compare_with_nearest(const TraceFingerprint& fingerprint) const {
  const Compiled* nearest = nullptr;
  int64_t best = 1;
  for (const Compiled& old : compiled_) {
    const int64_t similarity = fingerprint.similarity(old.fingerprint);
    if (similarity >= best) best = similarity, nearest = &old;
  }
  if (nearest == nullptr) return {"unlike any cached program"};
  Difference difference = fingerprint.difference_from(nearest->fingerprint);
  difference.nearest = nearest->number;
  return difference;
}

void CompileHistory::count_specialisation(const Site* cut) {
  const std::lock_guard lock(mutex_of(Rank::CompileHistory));
  if (!count_compile(cut)) return;
  warn(cut, "tarry: the step that ends at " + to_string(cut) +
                " keeps compiling, because a plugin compiles for each new set of sizes. Pad its "
                "tensors to a few sizes.");
}

bool CompileHistory::count_compile(const Site* cut) {
  constexpr int kLaunchesWithSites = 16;
  if (warning_site_ != nullptr || settings().mode.number() != kLazy) return false;
  quiet_launches_ = 0;
  ++streak_;
  const int count = cut == nullptr ? 0 : ++compiles_at_[cut];
  if (count >= kSuspiciousAtCut) launches_with_sites_ = kLaunchesWithSites;
  return count >= kTooManyAtCut;
}

void CompileHistory::warn(const Site* site, std::string message) {
  warning_site_ = site;
  warning_ = std::move(message);
  launches_with_sites_ = streak_ = 0;
  undelivered_ = true;
}

void CompileHistory::deliver_warning() {
  if (undelivered_.load(std::memory_order_relaxed) && undelivered_.exchange(false))
    host().warn(*warning_site_, warning_);
}

}  // namespace tarry::diagnostics
