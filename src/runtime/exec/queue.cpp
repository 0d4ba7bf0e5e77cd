#include "runtime/exec/queue.h"

#include <pthread.h>

#include <thread>

#include "diagnostics/notes.h"
#include "runtime/exec/launch.h"
#include "support/host.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::runtime {
namespace {

using namespace std::chrono_literals;

constexpr size_t kSpareTraces = 8;

// A waiter runs a program itself if that, and compiling it, take too little time to need Ctrl-C.
bool is_short(const Trace& trace) { return trace.work < 100'000'000 && trace.records.size() < 512; }

}  // namespace

Queue::Queue(Backend& backend) : backend_(backend), programs_(backend) {
  signals_.deliver = [this](const Buffer* buffer) {
    const Lock lock(mutex);
    if (buffer->last_write != finished_ + 1 || settings().mode.number() == kCheck) return;
    delivered_ = buffer;
    work_finished_.notify_all();
  };
}

bool Queue::has_room() const {
  return static_cast<int64_t>(launched_ - finished_) <
         settings().max_inflight_computations.number();
}

Ticket Queue::push(Trace& trace, std::shared_ptr<Inbox> inbox) {
  waiting_.push_back({std::exchange(trace, {}), std::move(inbox)});
  if (!spare_.empty()) {
    trace = std::move(spare_.back());
    spare_.pop_back();
  }
  ++stats().programs_launched;
  const auto inflight = static_cast<int64_t>(++launched_ - finished_);
  if (inflight > stats().peak_inflight) stats().peak_inflight = inflight;
  return launched_;
}

void Queue::wake() {
  if (closed_ || !can_start()) return;
  if (!has_worker_) std::thread([this] { work(); }).detach();
  has_worker_ = true;
  ++wakes_;
  work_arrived_.notify_one();
}

void Queue::work() {
  pthread_setname_np(pthread_self(), "tarry-worker");
  Lock lock(mutex);
  for (bool was_early = false; true;) {
    work_arrived_.wait(lock, [&] { return can_start() && !closed_; });
    const bool early = waiting_.front().trace.early;
    run_next(lock);
    if (std::exchange(was_early, early) || early) stay_awake(lock);
  }
}

// Early launches come in quick succession, and waking this thread costs the one that records.
void Queue::stay_awake(Lock& lock) {
  const auto deadline = std::chrono::steady_clock::now() + 2ms;
  const uint64_t seen = wakes_;
  if (can_start()) return;
  lock.unlock();
  while (wakes_ == seen && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  while (!lock.try_lock()) std::this_thread::yield();
}

void Queue::run_next(Lock& lock) {
  Launch launch = std::move(waiting_.front());
  waiting_.pop_front();
  running_ = true;
  lock.unlock();
  FailurePtr failure = run_launch(launch.trace, programs_, signals_);
  launch.trace.clear();
  lock.lock();
  if (failure && !signals_.cancelled) {
    has_failed_ = true;
    ++stats().programs_failed;
    std::erase_if(*launch.inbox, [](const FailurePtr& old) { return old->is_raised(); });
    launch.inbox->push_back(std::move(failure));
  }
  if (spare_.size() < kSpareTraces) spare_.push_back(std::move(launch.trace));
  running_ = false;
  delivered_ = nullptr;
  ++finished_;
  ++stats().programs_finished;
  work_finished_.notify_all();
}

void Queue::wait_for(Lock& lock, Ticket ticket, const Buffer* or_delivery_of) {
  const auto done = [&] {
    return finished_ >= ticket ||
           (delivered_ != nullptr && delivered_ == or_delivery_of && finished_ + 1 == ticket);
  };
  if (done()) return;
  const Timed timed(Activity::Wait, Visit::cause(), Visit::site());
  while (!done()) {
    // The host's lock is never taken with ours held, or the two could be taken in both orders.
    lock.unlock();
    host().unblocked([&] {
      Lock inner(mutex);
      if (done()) return;
      ++signals_.waiters;
      if (can_start() && (closed_ || is_short(waiting_.front().trace))) {
        run_next(inner);
        wake();
      } else {
        wake();
        if (or_delivery_of != nullptr) signals_.wanted = or_delivery_of;
        work_finished_.wait_for(inner, 50ms, done);
        if (signals_.wanted == or_delivery_of) signals_.wanted = nullptr;
      }
      --signals_.waiters;
    });
    lock.lock();
    if (done()) return;
    lock.unlock();
    host().check_interrupts();
    lock.lock();
  }
}

bool Queue::wait_to_read(Lock& lock, const Buffer& buffer) {
  const Ticket ticket = buffer.last_write;
  wait_for(lock, ticket, &buffer);
  return finished_ < ticket;
}

void Queue::pause(bool paused) {
  paused_ = paused;
  wake();
}

void Queue::drain(Lock& lock) {
  while (running_ || can_start()) {
    if (can_start()) {
      run_next(lock);
    } else {
      work_finished_.wait(lock);
    }
  }
}

void Queue::close(Lock& lock) {
  pause(false);
  signals_.cancelled = !work_finished_.wait_for(lock, 2s, [&] { return finished_ == launched_; });
  closed_ = true;
  drain(lock);
  signals_.cancelled = false;
}

void Queue::forget_worker() {
  has_worker_ = false;
  signals_.waiters = 0;
  programs_.forget_bindings();  // they divide their work by the parent's cores
  // The old ones may count waiters that the child does not have.
  std::construct_at(&work_arrived_);
  std::construct_at(&work_finished_);
}

void Queue::release_memory(Lock& lock) {
  while (running_) wait_for(lock, finished_ + 1);
  backend_.release_memory();
}

}  // namespace tarry::runtime
