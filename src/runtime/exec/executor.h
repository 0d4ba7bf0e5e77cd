// Runs the launches of one device's streams.
//
// One launch at a time holds the device. It releases the device while it compiles, and while it
// runs a program that leaves most of it idle, so that other streams can run cached programs. A
// launch runs on a worker thread or, if it is short, on a thread that is waiting for it. There is
// one worker, plus one for each launch that has released the device and is not finished.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>

#include "runtime/exec/instrumentation.h"
#include "runtime/exec/stream.h"

namespace tarry::runtime {

// Methods require the runtime's lock unless they say otherwise. Those that take the lock as an
// argument may release it temporarily.
class Executor {
 public:
  explicit Executor(Device& device) : device_(device) {}

  // Returns a stream for the caller to own, reusing one without an owner if possible.
  Stream& take_stream();
  std::list<Stream>& streams() { return streams_; }

  // Wakes or starts a worker if a launch is ready.
  void wake();
  void notify_waiters() { progress_.notify_all(); }
  // How many threads are waiting for this device. Reading it needs no lock.
  const std::atomic<int>& waiters() const { return waiters_; }
  void release_memory(Lock& lock);

  // If `event` is the last write to `to_read`, returns as soon as that buffer is delivered early.
  static void wait(Lock& lock, Event event, const Buffer* to_read = nullptr);
  // Called by a running launch, without the lock. A device runs one compile at a time. If another
  // is under way, this waits for it and returns false, and the caller must check its cache again.
  static bool compile_off_stream(const std::function<void()>& compile);
  // These two are also called by a running launch, without the lock. It shares the device before it
  // runs a program with this `Binding::load`, and must hold it again before it uses the cache.
  static void share_device(double load);
  static void hold_device();

  // These are for all devices.
  static void wake_all();
  // While paused, nothing starts. It lets tests see unfinished programs without a clock.
  static void pause(bool paused);
  // For exit: cancels what is unfinished after 2 s. Later launches run on the waiting thread.
  static void close(Lock& lock);
  static bool is_closed() { return closed_; }
  // It needs no lock.
  static bool is_cancelled() { return cancelled_; }

 private:
  bool can_start(const Stream& stream) const {
    return !busy_ && resuming_ == 0 && !paused_ && stream.is_ready();
  }
  Stream* next_ready();
  void run_next(Lock& lock, Stream& stream);
  void resume(Lock& lock);
  void work();
  void stay_awake(Lock& lock);
  void help_or_sleep(Stream& stream, const Buffer* to_read, const std::function<bool()>& done);
  static void drain(Lock& lock);
  static void restart_in_child();

  static inline bool paused_ = false, closed_ = false;
  static inline std::atomic<bool> cancelled_ = false;

  Device& device_;
  std::list<Stream> streams_;
  bool busy_ = false, compiling_ = false;
  int shared_load_ = 0;  // of the launches that run without holding the device, in thousandths
  std::atomic<bool> has_streams_to_share_ = false;
  int started_ = 0;   // launches that have begun and are not finished
  int resuming_ = 0;  // threads that wait for the device, and come before new launches
  bool has_idle_worker_ = false;
  std::atomic<int> waiters_ = 0;
  std::atomic<uint64_t> wakes_ = 0;
  std::condition_variable work_arrived_, progress_;
};

// The newest launch of each stream that has unfinished ones.
std::vector<Event> unfinished_launches();
void wait_for(Lock& lock, const std::vector<Event>& events);

}  // namespace tarry::runtime
