#include "backends/cpu/machine/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "support/locks.h"

namespace tarry::cpu {
namespace {

using namespace std::chrono_literals;

// Long enough to bridge the serial steps of a program, and short enough not to starve Python.
constexpr auto kSpinTime = 200us;

// Spins briefly, and then polls with yields. Returns false once `kSpinTime` has passed.
template <typename Done>
bool spin_until(Done done) {
  for (int i = 0; i < 256; ++i) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    sched_yield();
  }
  return true;
}

class Pool {
 public:
  void run(Range tasks, int threads, void (*run)(const void*, int64_t, int), const void* body) {
    threads_ = static_cast<int>(std::min<int64_t>(threads, tasks.size()));
    while (std::ssize(helpers_) + 1 < threads_) {
      helpers_.emplace_back(&Pool::help, this, helpers_.size() + 1);
      callers_core_ = -1;
    }
    keep_helpers_off(sched_getcpu());
    run_ = run;
    body_ = body;
    for (int thread = 0; thread < threads_; ++thread) {
      const Range range = share_of(tasks.size(), threads_, thread);
      shares_[thread].next.store(tasks.begin + range.begin, std::memory_order_relaxed);
      shares_[thread].end = tasks.begin + range.end;
    }
    state_ += kJob + kOpen;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      job_posted_.notify_all();
    }
    work(0);
    state_ -= kOpen;
    while (!spin_until([&] { return state_ % kOpen == 0; })) {
    }
  }

 private:
  // `state_` holds the job's number, whether helpers may still join, and how many are inside.
  static constexpr uint64_t kOpen = 1 << 16, kJob = 2 * kOpen;

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  // Pins helpers away from the caller's core. In a virtual machine, Linux may mistake idle cores
  // for busy ones and wake a helper on the caller's core, where it waits for milliseconds.
  void keep_helpers_off(int core) {
    cpu_set_t allowed;
    if (std::exchange(callers_core_, core) == core || core < 0 || core >= CPU_SETSIZE ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) {
      return;
    }
    CPU_CLR(core, &allowed);
    for (std::thread& helper : helpers_)
      pthread_setaffinity_np(helper.native_handle(), sizeof allowed, &allowed);
  }

  // Each thread starts on its own share, for cache locality across kernels, and then steals tasks.
  void work(int thread) {
    for (int i = 0; i < threads_; ++i) {
      Share& share = shares_[(thread + i) % threads_];
      for (int64_t task = share.next++; task < share.end; task = share.next++) {
        run_(body_, task, thread);
      }
    }
  }

  void help(int thread) {
    pthread_setname_np(pthread_self(), "tarry-helper");
    uint64_t last_job = 0;
    const auto posted = [&] { return state_ / kJob != last_job; };
    while (true) {
      if (!spin_until(posted)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        job_posted_.wait(lock, posted);
        --sleepers_;
      }
      uint64_t state = state_;
      while ((state & kOpen) != 0 && !state_.compare_exchange_weak(state, state + 1)) {
      }
      last_job = state / kJob;
      if ((state & kOpen) == 0) continue;
      if (thread < threads_) work(thread);
      --state_;
    }
  }

  alignas(64) std::atomic<uint64_t> state_ = 0;
  std::atomic<int> sleepers_ = 0;
  void (*run_)(const void*, int64_t, int) = nullptr;
  const void* body_ = nullptr;
  int threads_ = 0, callers_core_ = -1;
  std::vector<std::thread> helpers_;  // never joined: the pool lives as long as the process
  std::vector<Share> shares_ = std::vector<Share>(available_cores());
  std::mutex mutex_;
  std::condition_variable job_posted_;
};

std::array<Pool*, 2> pools = {};  // one for each team
std::atomic<int> cores = 0;
const std::atomic<int>* spared_unless = nullptr;

// A forked child has none of the helpers, and is often given cores of its own.
[[maybe_unused]] const bool kRegistered = after_fork_in_child([] { pools = {}, cores = 0; });

int64_t cpu_quota() {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

}  // namespace

int available_cores() {
  if (cores != 0) return cores;
  cpu_set_t allowed;
  const int64_t count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : std::thread::hardware_concurrency();
  return cores = static_cast<int>(std::clamp<int64_t>(count, 1, cpu_quota()));
}

void spare_a_core(const std::atomic<int>* waiters) { spared_unless = waiters; }

void run_tasks(Team team, int64_t tasks, int threads, void (*run)(const void*, int64_t, int),
               const void* body) {
  Pool*& pool = pools[static_cast<int>(team)];
  const std::atomic<int>* waiters = team == Team::Kernels ? spared_unless : nullptr;
  if (pool == nullptr) pool = new Pool();
  for (int64_t task = 0; task < tasks; ++task) {
    const int spared = waiters != nullptr && *waiters == 0 ? 1 : 0;
    const int usable = std::min(threads, available_cores() - spared);
    if (usable > 1 && task + 1 < tasks) return pool->run({task, tasks}, usable, run, body);
    run(body, task, 0);
  }
}

}  // namespace tarry::cpu
