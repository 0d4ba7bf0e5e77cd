#include "support/locks.h"

#include <pthread.h>

#include <array>
#include <span>

namespace tarry {
namespace {

constinit std::array<std::mutex, static_cast<size_t>(Rank::Count)> mutexes;
void (*settle_queue)(std::unique_lock<std::mutex>&) = nullptr;
void (*restart_queue)() = nullptr;

void lock_all() {
  std::unique_lock queue(mutex_of(Rank::Queue));
  if (settle_queue != nullptr) settle_queue(queue);
  queue.release();
  for (std::mutex& mutex : std::span(mutexes).subspan(1)) mutex.lock();
}

void unlock_all() {
  for (std::mutex& mutex : mutexes) mutex.unlock();
}

void start_child() {
  unlock_all();
  if (restart_queue != nullptr) restart_queue();
}

[[maybe_unused]] const int kRegistered = pthread_atfork(lock_all, unlock_all, start_child);

}  // namespace

std::mutex& mutex_of(Rank rank) { return mutexes[static_cast<size_t>(rank)]; }

void on_fork(void (*settle)(std::unique_lock<std::mutex>&), void (*restart)()) {
  const std::lock_guard lock(mutex_of(Rank::Queue));
  settle_queue = settle;
  restart_queue = restart;
}

}  // namespace tarry
