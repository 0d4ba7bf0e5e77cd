// A stream runs its launches in order. Each recording thread has one for each device that it uses.
// A launch waits for one on another stream only if they share a buffer that either of them writes.
//
// A launch is first submitted to the device, and then finishes. On the CPU those happen together,
// but a device with a queue of its own may have several launches between the two.
#pragma once

#include <deque>
#include <functional>
#include <variant>

#include "runtime/exec/launch.h"
#include "support/locks.h"

namespace tarry::runtime {

// The failures of one thread's launches that may not have been raised yet.
using FailureList = std::vector<FailurePtr>;

// One lock guards all recorders, streams and executors.
inline Lock lock_runtime() { return Lock(mutex_of(Rank::Runtime)); }

// Methods require the runtime's lock unless they say otherwise. Streams are never destroyed.
class Stream {
 public:
  explicit Stream(Device& device) : device(device) {}

  // Queues a launch, which starts only once the executor is woken or a thread waits for it. No
  // pending trace may have a conflicting use of the buffers.
  Event launch(BoundProgram program, Arguments arguments, std::shared_ptr<FailureList> failures);
  // The same for a trace, which is left empty. Its program is looked up when the launch starts.
  Event launch(Trace& trace, std::shared_ptr<FailureList> failures);

  uint64_t in_flight() const { return launched_ - finished_; }
  bool has_room() const;
  bool has_finished(uint64_t launch) const { return launch <= finished_; }
  Event oldest() { return {this, finished_ + 1}; }
  Event newest() { return {this, launched_}; }
  Event newest_with_calls() { return {this, newest_with_calls_}; }

  // The buffer that a thread is waiting to read. The running program may deliver it once it is
  // final and valid, so that reading the loss does not wait for the backward pass. The program
  // calls both functions without the lock.
  const Buffer* wanted() const { return wanted_.load(std::memory_order_relaxed); }
  void deliver(const Buffer& buffer);
  // See `Execution::finish_later`. The running program calls it without the lock.
  void finish_later(std::function<void()> wait) { waits_.push_back(std::move(wait)); }

  Device& device;
  bool has_owner = false;

 private:
  friend class Executor;
  struct Launch {
    std::variant<Trace, ProgramLaunch> work;
    std::vector<Event> awaited;
    std::shared_ptr<FailureList> failures;
    uint64_t age = 0;  // its place among the launches of all streams
  };

  struct Submitted {
    uint64_t number;
    FailurePtr failure;
    std::shared_ptr<FailureList> failures;
    std::vector<std::function<void()>> waits;
  };

  void order_access(Buffer& buffer, bool writes, std::vector<Event>& awaited);
  Event push(Launch launch);
  bool is_ready() const;
  // The next launch's trace, or null if it has a program.
  const Trace* next_trace() const { return std::get_if<Trace>(&waiting_.front().work); }
  Submitted submit_next(Lock& lock);
  // All earlier launches must have finished.
  void finish(Lock& lock, Submitted launch);

  std::deque<Launch> waiting_;
  std::vector<Trace> spare_;  // empty traces, reused to avoid allocations
  uint64_t launched_ = 0, submitted_ = 0, finished_ = 0, newest_with_calls_ = 0;
  std::atomic<const Buffer*> wanted_ = nullptr;
  const Buffer* delivered_ = nullptr;         // by the running program
  std::vector<std::function<void()>> waits_;  // of the running program
};

inline bool is_finished(Event event) {
  return event.stream == nullptr || event.stream->has_finished(event.launch);
}

// Returns a launch that must finish before the host accesses the buffer, or a finished event.
Event blocking_event(const Buffer& buffer, bool writes);

// Whether any launch has ever failed. It needs no lock.
bool has_failed();

}  // namespace tarry::runtime
