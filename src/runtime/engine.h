// The runtime's front: keeps the threads' traces, the queue and the host's reads in order.
#pragma once

#include <chrono>
#include <functional>

#include "runtime/recorder.h"

namespace tarry::runtime {

// A buffer that the host is about to touch.
struct Access {
  Buffer* buffer;
  bool writes;
};

class Engine {
 public:
  // There is one engine, made on first use. It starts no thread until a program is launched.
  static Engine& get();

  void record(std::shared_ptr<const Signature> signature, std::span<const Argument> arguments,
              std::span<const int64_t> scalars);
  // Launches this thread's trace. Like `wait`, it raises a failure that nobody has seen yet.
  void sync(bool wait);
  void wait();
  // A copy of this thread's trace, as a cut would find it.
  Trace pending();

  // Background calls start in the order in which they are recorded, by whichever threads. Their
  // signatures have one operand more than `arguments`: a written one that keeps this order.
  void record_call(std::shared_ptr<const Signature> start, std::shared_ptr<const Signature> end,
                   std::vector<Argument> arguments);
  // With `wait`, they have all started when it returns.
  void launch_calls(std::string_view cause, bool wait);
  void launch_calls_if_idle(std::chrono::milliseconds idle);

  // The end of what this thread has recorded so far. Making a mark cuts nothing.
  std::shared_ptr<const Mark> mark();
  bool is_launched(const Mark& mark);
  void launch(const Mark& mark, std::string_view cause);
  bool is_finished(const Mark& mark);
  // Waits for its launch too, which someone else must bring about.
  void wait_for(const Mark& mark);

  // Finishes the work on these buffers, gives them memory, and raises what has spoiled them.
  void acquire(std::span<const Access> accesses, std::string_view cause);
  // Whether any program has ever failed.
  bool has_failed() const { return queue_.has_failed(); }
  // Whether a failure that has been raised has left the buffer without contents.
  bool is_lost(const Buffer& buffer);
  // Lets `fill` give a buffer its first contents, unless it has been used already.
  bool initialise(Buffer& buffer, const std::function<void(char*)>& fill);
  // For when a buffer's storage lets go of it.
  static void release(Buffer* buffer);

  // Both cut, except within a `whole` step, where whatever else would cut this thread throws.
  void begin_step(bool whole);
  void end_step(bool whole);
  void pause(bool paused);
  void empty_cache();
  // For exit. Returns the messages of failures that were never raised.
  std::vector<std::string> close();

 private:
  explicit Engine(Backend& backend);
  Recorder& recorder();
  void retire(Recorder* recorder);
  void append(Lock& lock, Recorder& own, std::shared_ptr<const Signature> signature,
              std::span<const Argument> arguments, std::span<const int64_t> scalars);
  void end_calls(Lock& lock, Buffer& buffer, bool writes, Recorder& own);
  void give_memory(Lock& lock, Buffer& buffer, Recorder& own);
  void cut(Lock& lock, Recorder& recorder, std::string_view cause);
  void cut_when_room(Lock& lock, Recorder& recorder, std::string_view cause);
  void raise_unreported(Inbox& inbox);

  Queue queue_;
  OpenCalls open_calls_;
  Buffer call_order_{1};
  std::pair<int64_t, std::chrono::steady_clock::time_point> idle_since_;  // the work, and the time
  std::vector<std::shared_ptr<Inbox>> inboxes_;
};

}  // namespace tarry::runtime
