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
  if (warning_site_ == nullptr && settings().mode.number() == kLazy)
    count_compile(trace.site, fingerprint);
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

void CompileHistory::count_compile(const Site* cut, const TraceFingerprint& fingerprint) {
  constexpr int kLaunchesWithSites = 16;
  quiet_launches_ = 0;
  ++streak_;
  const int count = cut == nullptr ? 0 : ++compiles_at_[cut];
  if (count >= kSuspiciousAtCut) launches_with_sites_ = kLaunchesWithSites;
  if (count < kTooManyAtCut) return;
  const Difference difference = compare_with_nearest(fingerprint);
  warning_site_ = difference.site != nullptr ? difference.site : cut;
  warning_ =
      "tarry: the step that ends at " + to_string(cut) + " keeps compiling. Its latest change";
  if (difference.site != nullptr) warning_ += ", at " + to_string(difference.site);
  warning_ += ": " + difference.text + ". `python -m tarry explain` lists them all.";
  launches_with_sites_ = streak_ = 0;
  undelivered_ = true;
}

void CompileHistory::deliver_warning() {
  if (undelivered_.load(std::memory_order_relaxed) && undelivered_.exchange(false))
    host().warn(*warning_site_, warning_);
}

}  // namespace tarry::diagnostics
