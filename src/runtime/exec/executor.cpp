#include "runtime/exec/executor.h"

#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "runtime/exec/device.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The executor whose launch this thread is running.
thread_local Executor* running_on = nullptr;
// That launch's part of `shared_load_`. It holds the device if this is 0.
thread_local int own_load = 0;

// Whether the trace compiles and runs quickly enough that it need not be interruptible.
bool is_short(const Trace* trace) {
  return trace != nullptr && trace->work < 100'000'000 && trace->records.size() < 512;
}

}  // namespace

// Reuses an ownerless stream even if it is busy, or short-lived threads would escape back-pressure.
Stream& Executor::take_stream() {
  [[maybe_unused]] static const bool registered =
      drain_before_fork(drain) && after_fork_in_child(restart_in_child);
  const auto load = [](const Stream& stream) {
    return stream.has_owner ? UINT64_MAX : stream.in_flight();
  };
  const auto least = std::ranges::min_element(streams_, {}, load);
  Stream& stream =
      least == streams_.end() || least->has_owner ? streams_.emplace_back(device_) : *least;
  stream.has_owner = true;
  has_streams_to_share_ = streams_.size() > 1;
  return stream;
}

// The stream with the oldest launch that can start now.
Stream* Executor::next_ready() {
  Stream* next = nullptr;
  for (Stream& stream : streams_) {
    if (can_start(stream) && (next == nullptr || stream.waiting_[0].age < next->waiting_[0].age))
      next = &stream;
  }
  return next;
}

void Executor::wake() {
  if (closed_ || next_ready() == nullptr) return;
  if (!has_idle_worker_) std::thread([this] { work(); }).detach();
  has_idle_worker_ = true;
  ++wakes_;
  work_arrived_.notify_one();
}

void Executor::wake_all() {
  for (Device* device : devices()) device->executor.wake();
}

void Executor::work() {
  pthread_setname_np(pthread_self(), "tarry-worker");
  Lock lock = lock_runtime();
  for (bool was_early = false; true;) {
    Stream* stream = nullptr;
    work_arrived_.wait(lock, [&] { return !closed_ && (stream = next_ready()) != nullptr; });
    const bool early = stream->next_trace() != nullptr && stream->next_trace()->early;
    has_idle_worker_ = false;
    run_next(lock, *stream);
    if (std::exchange(has_idle_worker_, true)) return wake();  // another worker is already idle
    if (std::exchange(was_early, early) || early) stay_awake(lock);
  }
}

// Spins for a while: early launches come in quick succession, and wake-ups slow the recorder down.
void Executor::stay_awake(Lock& lock) {
  const auto deadline = Clock::now() + 2ms;
  const uint64_t seen = wakes_;
  if (next_ready() != nullptr) return;
  lock.unlock();
  while (wakes_ == seen && Clock::now() < deadline) std::this_thread::yield();
  while (!lock.try_lock()) std::this_thread::yield();
}

// Wakes the other devices afterwards. The caller must start or wake this device's next launch.
void Executor::run_next(Lock& lock, Stream& stream) {
  busy_ = true;
  ++started_;
  Executor* const outer = std::exchange(running_on, this);
  Stream::Submitted launch = stream.submit_next(lock);
  running_on = outer;
  if (own_load == 0) busy_ = false;
  shared_load_ -= std::exchange(own_load, 0);
  const auto is_oldest = [&] { return stream.has_finished(launch.number - 1); };
  if (!launch.waits.empty() || !is_oldest()) {
    notify_waiters();
    wake();
    progress_.wait(lock, is_oldest);
  }
  stream.finish(lock, std::move(launch));
  --started_;
  notify_waiters();
  for (Device* other : devices()) {
    if (other != &device_) other->executor.wake();
  }
}

void Executor::resume(Lock& lock) {
  ++resuming_;
  progress_.wait(lock, [&] { return !busy_; });
  --resuming_;
  busy_ = true;
}

// Programs that run at once need their memory at once, which a limit may not leave room for.
void Executor::share_device(double load) {
  if (load > 0.5 || running_on == nullptr || !running_on->has_streams_to_share_ ||
      settings().memory_limit.number() != 0) {
    return;
  }
  Executor& own = *running_on;
  const int wanted = static_cast<int>(std::ceil(1000 * load));
  const Lock lock = lock_runtime();
  // The next launch needs room too.
  if (own.shared_load_ + 2 * wanted > 1000) return;
  own.shared_load_ += own_load = wanted;
  own.busy_ = false;
  own.notify_waiters();
  own.wake();
}

void Executor::hold_device() {
  if (own_load == 0) return;
  Lock lock = lock_runtime();
  running_on->shared_load_ -= std::exchange(own_load, 0);
  running_on->notify_waiters();
  running_on->resume(lock);
}

bool Executor::compile_off_stream(const std::function<void()>& compile) {
  if (running_on == nullptr) return compile(), true;
  Executor& own = *running_on;
  Lock lock = lock_runtime();
  const bool is_first = !std::exchange(own.compiling_, true);
  own.busy_ = false;
  own.notify_waiters();
  std::exception_ptr error;
  try {
    own.wake();
    own.progress_.wait(lock, [&] { return is_first || !own.compiling_; });
    lock.unlock();
    if (is_first) compile();
  } catch (...) {
    error = std::current_exception();
  }
  if (!lock) lock.lock();
  own.resume(lock);
  // Waiting launches get the device only after this one has cached its result, so they find it.
  if (is_first) own.compiling_ = false;
  own.notify_waiters();
  if (error) std::rethrow_exception(error);
  return is_first;
}

void Executor::wait(Lock& lock, Event event, const Buffer* to_read) {
  if (is_finished(event)) return;
  Stream& stream = *event.stream;
  const auto done = [&] {
    return is_finished(event) || (to_read != nullptr && stream.delivered_ == to_read &&
                                  stream.oldest().launch == event.launch);
  };
  if (done()) return;
  const Timed timed(Activity::Wait, ApiScope::cause(), ApiScope::site());
  while (!done()) {
    // Release the runtime's lock before touching the GIL, to avoid a lock-order inversion.
    lock.unlock();
    host().unblocked([&] { stream.device.executor.help_or_sleep(stream, to_read, done); });
    lock.lock();
    if (done()) return;
    lock.unlock();
    host().check_interrupts();
    lock.lock();
  }
}

void Executor::help_or_sleep(Stream& stream, const Buffer* to_read,
                             const std::function<bool()>& done) {
  Lock lock = lock_runtime();
  if (closed_) drain(lock);
  if (done()) return;
  ++waiters_;
  // Even a short launch might have to wait for the compiler, or for those before it.
  if (can_start(stream) && !compiling_ && stream.submitted_ == stream.finished_ &&
      is_short(stream.next_trace())) {
    run_next(lock, stream);
    wake();
  } else {
    wake_all();
    if (to_read != nullptr) stream.wanted_ = to_read;
    progress_.wait_for(lock, 50ms, done);
    if (stream.wanted_ == to_read) stream.wanted_ = nullptr;
  }
  --waiters_;
}

void Executor::release_memory(Lock& lock) {
  lock.unlock();
  for (bool done = false; !done; host().check_interrupts()) {
    host().unblocked([&] {
      Lock inner = lock_runtime();
      ++resuming_;
      done = progress_.wait_for(inner, 50ms, [&] { return !busy_ && shared_load_ == 0; });
      --resuming_;
      if (done) device_.release_memory();
      wake();
    });
  }
  lock.lock();
}

void Executor::pause(bool paused) {
  paused_ = paused;
  wake_all();
}

// Finishes all launches without releasing the GIL or checking signals, as a fork handler must.
void Executor::drain(Lock& lock) {
  const auto has_work = [](Device* device) {
    return device->executor.started_ > 0 || device->executor.next_ready() != nullptr;
  };
  for (auto device = devices().end();
       (device = std::ranges::find_if(devices(), has_work)) != devices().end();) {
    Executor& executor = (*device)->executor;
    Stream* const stream = executor.next_ready();
    stream != nullptr ? executor.run_next(lock, *stream) : executor.progress_.wait(lock);
  }
}

void Executor::close(Lock& lock) {
  pause(false);
  const auto deadline = Clock::now() + 2s;
  for (Event event : unfinished_launches()) {
    if (!event.stream->device.executor.progress_.wait_until(lock, deadline,
                                                            [&] { return is_finished(event); }))
      cancelled_ = true;
  }
  closed_ = true;
  drain(lock);
  cancelled_ = false;
}

// A forked child inherits its parent's results and pending traces, but none of its threads.
void Executor::restart_in_child() {
  for (Device* device : devices()) {
    Executor& executor = device->executor;
    executor.waiters_ = 0;
    executor.has_idle_worker_ = false;
    device->programs.forget_bindings();  // they depend on the parent's number of cores
    // The inherited condition variables may count waiters that do not exist in the child.
    std::construct_at(&executor.work_arrived_);
    std::construct_at(&executor.progress_);
  }
}

std::vector<Event> unfinished_launches() {
  std::vector<Event> events;
  for (Device* device : devices()) {
    for (Stream& stream : device->executor.streams()) {
      if (stream.in_flight() > 0) events.push_back(stream.newest());
    }
  }
  return events;
}

void wait_for(Lock& lock, const std::vector<Event>& events) {
  for (Event event : events) Executor::wait(lock, event);
}

}  // namespace tarry::runtime
