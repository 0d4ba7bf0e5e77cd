// A caller claims as many idle helpers as it wants, and posts a share of its tasks to each. No
// other helper hears of it, and no word is written by all of them.
#include "backends/cpu/machine/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <utility>

#include "backends/cpu/machine/topology.h"
#include "support/locks.h"
#include "support/stats.h"

namespace tarry::cpu {
namespace {

using namespace std::chrono_literals;
using std::memory_order_acquire, std::memory_order_relaxed, std::memory_order_release;
using Run = void (*)(const void*, int64_t, int);

constexpr int kMostThreads = 512;
// Long enough to bridge the serial steps of a program, and short enough not to starve Python.
constexpr auto kSpinTime = 200us;

thread_local const PoolOptions* options = nullptr;
// Tasks that are parallel themselves look for their helpers in different places.
thread_local int first_seat = 0;

// Spins briefly, and then polls with yields. Returns false once `kSpinTime` has passed.
template <typename Done>
bool spin_until(Done done) {
  for (int i = 0; i < 256; ++i) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    sched_yield();
  }
  return true;
}

// One thread's tasks. Those of a call lie side by side, and each has all that its thread must read.
struct alignas(64) Share {
  // Each thread starts on its own share, for cache locality across kernels, and then takes tasks
  // from the following ones, until `patience` of those in a row had none left.
  void work(int patience) {
    for (int i = 0, idle = 0; i < threads && idle < patience; ++i, ++idle) {
      Share& other = this[(thread + i) % threads - thread];
      const std::atomic_ref counter(other.next);
      while (counter.load(memory_order_relaxed) < other.end) {
        const int64_t task = counter.fetch_add(1, memory_order_relaxed);
        if (task < other.end) run(body, task, thread), idle = 0;
      }
    }
  }

  int64_t next, end;
  Run run;
  const void* body;
  int thread, threads;
};

// Only the caller that has claimed a helper uses its methods.
class Helper {
 public:
  void post(Share& share) { mailbox_.store(&share, memory_order_release); }

  // A fence must lie between `post` and this.
  void wake() {
    if (!asleep_.load(memory_order_relaxed)) return;
    const std::lock_guard lock(mutex_);
    posted_.notify_one();
  }

  // Takes the share back if the helper has not started, and otherwise waits for it.
  void join(Share& share) {
    Share* posted = &share;
    if (mailbox_.load(memory_order_relaxed) == posted &&
        mailbox_.compare_exchange_strong(posted, nullptr, memory_order_relaxed)) {
      return;
    }
    while (!spin_until([&] { return mailbox_.load(memory_order_acquire) == nullptr; })) {
    }
  }

  // In a virtual machine, Linux may mistake idle cores for busy ones and wake a helper on the
  // caller's core, where it waits for milliseconds.
  void keep_off(int core) {
    cpu_set_t allowed;
    if (std::exchange(avoided_core_, core) == core || core < 0 || core >= CPU_SETSIZE ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) {
      return;
    }
    CPU_CLR(core, &allowed);
    pthread_setaffinity_np(thread_.native_handle(), sizeof allowed, &allowed);
  }

 private:
  void serve() {
    constexpr int kPatience = 4;
    static Share started;
    pthread_setname_np(pthread_self(), "tarry-helper");
    Share* share = nullptr;
    const auto has_mail = [&] { return (share = mailbox_.load()) != nullptr; };
    while (true) {
      if (!spin_until(has_mail)) {
        std::unique_lock lock(mutex_);
        asleep_ = true;
        posted_.wait(lock, has_mail);
        asleep_ = false;
      }
      if (!mailbox_.compare_exchange_strong(share, &started, memory_order_acquire)) continue;
      first_seat = share->thread * available_cores() / share->threads;
      share->work(kPatience);
      mailbox_.store(nullptr, memory_order_release);
    }
  }

  alignas(64) std::atomic<Share*> mailbox_ = nullptr;
  alignas(64) std::atomic<bool> asleep_ = false;
  int avoided_core_ = -1;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::thread thread_{&Helper::serve, this};  // never joined: it lives as long as the process
};

struct Seat {
  // Its helper starts at the first claim. If the system refuses a thread, the seat stays taken.
  bool claim() {
    if (taken.load(memory_order_relaxed) || taken.exchange(true, memory_order_acquire))
      return false;
    try {
      if (helper == nullptr) helper = new Helper();
    } catch (const std::exception&) {
      return false;
    }
    return true;
  }

  std::atomic<bool> taken = false;
  Helper* helper = nullptr;
};

std::array<Seat, kMostThreads - 1> seats;

// A forked child has none of the helpers.
[[maybe_unused]] const bool kRegistered = after_fork_in_child([] { std::construct_at(&seats); });

void run_in_parallel(Range tasks, int most, int cores, Run run, const void* body) {
  std::array<Seat*, kMostThreads> claimed;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<Share, kMostThreads> shares;   // NOLINT(cppcoreguidelines-pro-type-member-init)
  int threads = 1;
  for (int i = 0; i < cores - 1 && threads < most; ++i) {
    if (Seat& seat = seats[(first_seat + i) % (cores - 1)]; seat.claim())
      claimed[threads++] = &seat;
  }
  for (int i = 0; i < threads; ++i) {
    const Range own = share_of(tasks.size(), threads, i);
    shares[i] = {tasks.begin + own.begin, tasks.begin + own.end, run, body, i, threads};
  }
  // If all callers moved their helpers, those would be moved back and forth.
  const bool is_first_caller = threads > 1 && claimed[1] == seats.data();
  for (int i = 1, core = sched_getcpu(); i < threads; ++i) {
    if (is_first_caller) claimed[i]->helper->keep_off(core);
    claimed[i]->helper->post(shares[i]);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (int i = 1; i < threads; ++i) claimed[i]->helper->wake();
  shares[0].work(threads);
  for (int i = 1; i < threads; ++i) {
    claimed[i]->helper->join(shares[i]);
    claimed[i]->taken.store(false, memory_order_release);
  }
}

void run_timed(int64_t tasks, int threads, Run run, const void* body) {
  // Calls inside a task count as a part of it.
  std::vector<TimedRegion>& regions = *options->timed;
  const size_t before = regions.size();
  std::vector<int64_t> times(tasks);
  for (int64_t task = 0, start = now(); task < tasks; start += times[task++]) {
    run(body, task, 0);
    times[task] = now() - start;
  }
  regions.resize(before);
  regions.push_back({static_cast<int>(std::min<int64_t>(threads, tasks)), std::move(times)});
}

}  // namespace

PoolOptions::PoolOptions(const std::atomic<int>* waiters, std::vector<TimedRegion>* timed)
    : waiters(waiters), timed(timed) {
  options = this;
}

PoolOptions::~PoolOptions() { options = nullptr; }

void run_tasks(int64_t tasks, int threads, Run run, const void* body) {
  if (options != nullptr && options->timed != nullptr) return run_timed(tasks, threads, run, body);
  const std::atomic<int>* waiters = options != nullptr ? options->waiters : nullptr;
  for (int64_t task = 0; task < tasks; ++task) {
    const int spared = waiters != nullptr && *waiters == 0 ? 1 : 0;
    const int cores = std::min(available_cores() - spared, kMostThreads);
    const auto most = static_cast<int>(std::min<int64_t>(std::min(threads, cores), tasks - task));
    if (most > 1) return run_in_parallel({task, tasks}, most, cores, run, body);
    run(body, task, 0);
  }
}

}  // namespace tarry::cpu
