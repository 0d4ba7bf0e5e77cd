// One thread's pending work: it adds ops to the thread's trace, and cuts that trace into launches.
#pragma once

#include "runtime/exec/device.h"
#include "runtime/record/cut_policy.h"

namespace tarry::runtime {

// A buffer that an op uses, and the element at which the op's window starts.
struct BufferView {
  Buffer* buffer;
  int64_t offset;
};

// A use of an op, as it is about to be recorded.
struct OpUse {
  std::shared_ptr<const Signature> signature;
  std::span<const BufferView> operands;
  std::span<const int64_t> scalars = {};
  WriteKind write_kind = WriteKind::Visible;
};

// A point in a thread's work. Once that work is launched, it has the launches that reach up to it.
struct Mark {
  Recorder* pending_in = nullptr;
  std::vector<Event> events = {};
};

// All of it needs the runtime's lock, unless it says otherwise. Whatever takes the lock as an
// argument may release it for a while, and another thread's recorder may be gone after that.
class Recorder {
 public:
  // This thread's. The caller must not hold the lock.
  static Recorder& current();
  static const std::vector<Recorder*>& all();
  // One whose trace must be launched before the buffer is read or written, or null.
  static Recorder* conflicting(const Buffer& buffer, bool writes, const Recorder* except = nullptr);
  // Takes all threads' failures that were never raised.
  static std::vector<std::string> take_unraised_messages();

  // For its own thread. It cuts the traces that conflict with the op, and its own if that is full.
  void append(Lock& lock, OpUse op);
  // For its own thread. It waits until the stream has room.
  void cut(Lock& lock, Cause cause);
  // For any thread. If the stream is full it only waits for room, so the caller has to look again.
  void cut_or_wait(Lock& lock, Cause cause);
  // Raises the first failure of this thread's launches that nobody has seen.
  void raise_failure() const;
  // A copy of the trace, as a cut would find it.
  Trace snapshot() const;
  // That of the trace's device. The trace must not be empty.
  Stream& stream() const { return *stream_; }

  Trace trace;
  CutPolicy policy;
  std::shared_ptr<Mark> mark;
  std::shared_ptr<Buffer> guard;     // of the ops that it records now; for its own thread
  std::atomic<int> whole_steps = 0;  // how many enclosing steps forbid cuts; it needs no lock

 private:
  void retire();
  void use_device(Lock& lock, Device& device);
  void add(OpUse op);
  int slot_for(Buffer& buffer);
  void launch(Cause cause);

  std::vector<Stream*> streams_;
  Stream* stream_ = nullptr;
  std::shared_ptr<FailureList> failures_ = std::make_shared<FailureList>();
};

}  // namespace tarry::runtime
