// Remembers what was compiled, in order to say how a new program differs from the nearest older
// one, and to warn once if a loop keeps compiling.
//
// Finding a source line costs more than recording an op, so lines are collected only when needed:
// for cuts after a few compiles in a row, and for ops after several compiles at one cut.
#pragma once

#include <map>

#include "diagnostics/fingerprint.h"
#include "runtime/exec/program.h"

namespace tarry::diagnostics {

class CompileHistory {
 public:
  void count_launch();
  // Gives the difference from the nearest cached program if `compare` is set.
  Difference add(const runtime::Trace& trace,
                 const std::shared_ptr<const runtime::Program>& program, bool compare);
  void count_specialisation(const Site* cut);

  // For the user's threads.
  bool wants_sites_of_cuts() const { return streak_ >= kSuspiciousStreak; }
  bool wants_sites_of_ops() const { return launches_with_sites_ > 0; }
  void deliver_warning();

 private:
  struct Compiled {
    std::weak_ptr<const runtime::Program> program;
    int64_t number;
    TraceFingerprint fingerprint;
  };

  // A healthy loop compiles a few times too: its first steps differ, and so does a last, short
  // batch.
  static constexpr int kSuspiciousStreak = 4, kSuspiciousAtCut = 6, kTooManyAtCut = 12;

  Difference compare_with_nearest(const TraceFingerprint& fingerprint) const;
  // Returns whether it is time to warn.
  bool count_compile(const Site* cut);
  void warn(const Site* site, std::string message);

  std::vector<Compiled> compiled_;
  std::atomic<int> streak_ = 0, launches_with_sites_ = 0;
  int quiet_launches_ = 0;
  std::map<const Site*, int> compiles_at_;
  const Site* warning_site_ = nullptr;
  std::string warning_;
  std::atomic<bool> undelivered_ = false;
};

}  // namespace tarry::diagnostics
