#include "support/locks.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <span>

namespace tarry {
namespace {

// It needs no lock and no constructor, so hooks can be added at any time.
class Hooks {
 public:
  bool add(void (*hook)()) { return (hooks_.at(count_++) = hook) != nullptr; }
  void run() const {
    for (void (*hook)() : hooks_) {
      if (hook != nullptr) hook();
    }
  }

 private:
  std::array<std::atomic<void (*)()>, 8> hooks_ = {};
  std::atomic<size_t> count_ = 0;
};

constinit std::array<std::mutex, static_cast<size_t>(Rank::Count)> mutexes;
constinit Hooks parent_hooks, child_hooks;
constinit std::atomic<void (*)(Lock&)> drain_runtime = nullptr;

void lock_all() {
  Lock runtime(mutex_of(Rank::Runtime));
  if (const auto drain = drain_runtime.load()) drain(runtime);
  runtime.release();
  parent_hooks.run();
  for (std::mutex& mutex : std::span(mutexes).subspan(1)) mutex.lock();
}

void unlock_all() {
  for (std::mutex& mutex : mutexes) mutex.unlock();
}

void start_child() {
  unlock_all();
  child_hooks.run();
}

[[maybe_unused]] const int kRegistered = pthread_atfork(lock_all, unlock_all, start_child);

}  // namespace

std::mutex& mutex_of(Rank rank) { return mutexes[static_cast<size_t>(rank)]; }

bool drain_before_fork(void (*drain)(Lock&)) { return (drain_runtime = drain) != nullptr; }
bool before_fork(void (*hook)()) { return parent_hooks.add(hook); }
bool after_fork_in_child(void (*hook)()) { return child_hooks.add(hook); }

}  // namespace tarry
