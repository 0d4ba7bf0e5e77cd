#include "diagnostics/recompile_warning.h"

#include "support/settings.h"

namespace tarry::runtime {
namespace {

// A streak of compiles ends after so many launches without one.
constexpr int kQuietLaunches = 100;
// A healthy loop compiles a few times too: its first steps differ, and so does a last, short batch.
constexpr int kSuspiciousStreak = 4, kSuspiciousAtCut = 6, kTooManyAtCut = 12;
constexpr int kCloseLookLaunches = 16;

}  // namespace

void RecompileWarning::count_launch() {
  if (streak_ == 0) return;
  if (close_looks_ > 0) --close_looks_;
  if (++quiet_launches_ < kQuietLaunches) return;
  compiles_.clear();
  streak_ = 0;
  suspicious_ = false;
}

void RecompileWarning::count_compile(const Site* cut, const std::function<Difference()>& compare) {
  if (culprit_ != nullptr || settings().mode.number() != kLazy) return;
  quiet_launches_ = 0;
  suspicious_ = ++streak_ >= kSuspiciousStreak;
  const int count = cut == nullptr ? 0 : ++compiles_[cut];
  if (count >= kSuspiciousAtCut) close_looks_ = kCloseLookLaunches;
  if (count < kTooManyAtCut) return;
  const Difference difference = compare();
  culprit_ = difference.site != nullptr ? difference.site : cut;
  warning_ =
      "tarry: the step that ends at " + to_string(cut) + " keeps compiling. Its latest change";
  if (difference.site != nullptr) warning_ += ", at " + to_string(difference.site);
  warning_ += ": " + difference.text + ". `python -m tarry explain` lists them all.";
  close_looks_ = streak_ = 0;
  suspicious_ = false;
  undelivered_ = true;
}

void RecompileWarning::deliver_warning() {
  if (undelivered_.load(std::memory_order_relaxed) && undelivered_.exchange(false)) {
    host().warn(*culprit_, warning_);
  }
}

RecompileWarning& loop_watch() {
  static auto* const instance = new RecompileWarning();
  return *instance;
}

}  // namespace tarry::runtime
