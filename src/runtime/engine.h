// The runtime's front: keeps the threads' traces, the queue and the host's reads in order.
#pragma once

#include <chrono>
#include <functional>

#include "runtime/trace/recorder.h"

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
              std::span<const int64_t> scalars, WriteKind write_kind = WriteKind::Visible);
  // Records a guard (see guard.h) that stands or falls with these buffers, if there are any.
  std::shared_ptr<Buffer> make_guard(std::vector<Argument> sources);
  // The ops that this thread records from now on depend on the guard. Returns the previous one.
  std::shared_ptr<Buffer> set_guard(std::shared_ptr<Buffer> guard);
  // Launches this thread's trace. Like `wait`, it raises a failure that nobody has seen yet.
  void sync(bool wait);
  void wait();
  // Finishes all threads' work, before a change to some state that it reads when it runs. With
  // `calls_only`, only the work that has a library's kernel in it. It raises no failure.
  void finish_all(std::string_view cause, bool calls_only);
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

  // Finishes the work on these buffers, gives them memory, and raises their failures.
  void acquire(std::span<const Access> accesses, std::string_view cause);
  // Whether any program has ever failed.
  bool has_failed() const { return queue_.has_failed(); }
  // Waits for the writes to the buffer, but for those of a `whole` step. It raises no failure.
  void finish_writes(Buffer& buffer, std::string_view cause);
  // As far as is known without waiting.
  bool is_poisoned(const Buffer& buffer);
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
              std::span<const Argument> arguments, std::span<const int64_t> scalars,
              WriteKind write_kind);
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
  std::vector<Recorder*> recorders_;
  Ticket last_with_calls_ = 0;
};

}  // namespace tarry::runtime
