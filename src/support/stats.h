// Counters of what the engine has done. Any thread may read or bump them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>

#include "support/locks.h"

namespace tarry {

// clang-format off
#define TARRY_COUNTERS(X)                                                          \
  X(ops_recorded) X(syncs) X(collectives) X(peak_inflight) X(programs_failed)      \
  X(programs_launched) X(programs_finished) X(programs_compiled) X(programs_bound) \
  X(kernels_compiled) X(kernels_loaded) X(kernels_launched) X(weights_packed)      \
  X(ops_checked) X(ops_replayed)                                                   \
  X(host_reads) X(bytes_read) X(uploads) X(bytes_uploaded) X(system_allocations)
#define TARRY_TIMES(X) \
  X(compile_seconds) X(bind_seconds) X(run_seconds) X(read_seconds) X(upload_seconds)
// clang-format on

class Stats {
 public:
#define TARRY_DECLARE(name) std::atomic<int64_t> name = 0;
  TARRY_COUNTERS(TARRY_DECLARE)
#undef TARRY_DECLARE
#define TARRY_DECLARE(name) std::atomic<double> name = 0;
  TARRY_TIMES(TARRY_DECLARE)
#undef TARRY_DECLARE

  // The counter of an op's fallback calls. The reference stays valid for the life of the process.
  std::atomic<int64_t>& aten_call_counter(const std::string& op) {
    const std::lock_guard lock(mutex_);
    return aten_calls_[op];
  }

  std::map<std::string, int64_t> aten_calls() {
    const std::lock_guard lock(mutex_);
    std::map<std::string, int64_t> counts;
    for (const auto& [op, count] : aten_calls_) {
      if (count > 0) counts[op] = count;
    }
    return counts;
  }

  void reset() {
#define TARRY_RESET(name) name = 0;
    TARRY_COUNTERS(TARRY_RESET)
    TARRY_TIMES(TARRY_RESET)
#undef TARRY_RESET
    const std::lock_guard lock(mutex_);
    for (auto& [op, count] : aten_calls_) count = 0;
  }

 private:
  std::mutex& mutex_ = mutex_of(Rank::Stats);
  std::map<std::string, std::atomic<int64_t>> aten_calls_;
};

inline Stats& stats() {
  static auto* const instance = new Stats();
  return *instance;
}

// Nanoseconds on the steady clock.
inline int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Interval {
  int64_t begin, end;
};

// Adds its lifetime to a total of seconds.
class Stopwatch {
 public:
  explicit Stopwatch(std::atomic<double>& total) : total_(total) {}
  ~Stopwatch() { total_ += 1e-9 * static_cast<double>(now() - start_); }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

 private:
  std::atomic<double>& total_;
  int64_t start_ = now();
};

}  // namespace tarry
