// Warns, once, when a loop keeps compiling.
//
// Finding a line costs more than recording an op, so the watch looks closer only as its suspicion
// grows: after a few compiles at the lines of cuts, and after several at one cut at those of ops.
#pragma once

#include <map>

#include "diagnostics/fingerprint.h"

namespace tarry::runtime {

class RecompileWarning {
 public:
  // For whichever thread is running a program.
  void count_launch();
  void count_compile(const Site* cut, const std::function<Difference()>& compare);

  // For the user's threads.
  bool wants_sites_of_cuts() const { return suspicious_.load(std::memory_order_relaxed); }
  bool wants_sites_of_ops() const { return close_looks_.load(std::memory_order_relaxed) > 0; }
  void deliver_warning();

 private:
  std::atomic<bool> suspicious_ = false;
  std::atomic<int> close_looks_ = 0;  // launches for which the sites of ops are still wanted
  int quiet_launches_ = 0, streak_ = 0;
  std::map<const Site*, int> compiles_;
  const Site* culprit_ = nullptr;
  std::string warning_;
  std::atomic<bool> undelivered_ = false;
};

RecompileWarning& loop_watch();

}  // namespace tarry::runtime
