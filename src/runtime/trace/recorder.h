// One thread's pending work, and the notes in each buffer of which threads' work uses it.
#pragma once

#include "runtime/exec/queue.h"
#include "runtime/trace/cut_policy.h"
#include "runtime/trace/open_calls.h"

namespace tarry::runtime {

// A point in a thread's work. It has its ticket once that work has been launched.
struct Mark {
  Recorder* pending_in = nullptr;
  Ticket ticket = 0;
};

// Guarded by the engine's lock.
struct Recorder {
  // One whose trace must be launched before the buffer is touched in this way, or null.
  static Recorder* in_the_way(const Buffer& buffer, bool writes, const Recorder* except = nullptr);

  void add(std::shared_ptr<const Signature> signature, std::span<const Argument> arguments,
           std::span<const int64_t> scalars, WriteKind write_kind, const Site* site);
  // Settles which buffers are temporaries, and tells the others that they belong to this launch.
  void seal(Ticket ticket);
  // A copy of the trace, as `seal` would leave it.
  Trace snapshot() const;

  Trace trace;
  CutPolicy policy;
  std::shared_ptr<Inbox> inbox = std::make_shared<Inbox>();
  std::shared_ptr<Mark> mark;
  std::shared_ptr<Buffer> guard;     // of the ops that it records now
  bool has_calls = false;            // the trace has an op that a library's kernel runs
  std::atomic<int> whole_steps = 0;  // how many enclosing steps forbid cuts

 private:
  int slot_for(Buffer& buffer);
};

}  // namespace tarry::runtime
