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
  Buffer* guard = nullptr;  // see trace/guard.h
};

// Adds the op's record to a trace, without its site and its guard. `slot_for(buffer, written)`
// finds or makes a buffer's slot.
template <typename SlotFor>
Record& add_record(Trace& trace, OpUse op, const SlotFor& slot_for) {
  const int first_operand = static_cast<int>(trace.operands.size()),
            first_scalar = static_cast<int>(trace.scalars.size());
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const bool written = op.signature->operands[i].written;
    const int slot = slot_for(*op.operands[i].buffer, written);
    if (written) trace.slots[slot].last_write = static_cast<int>(trace.records.size());
    trace.operands.push_back({slot, op.operands[i].offset});
  }
  trace.scalars.insert(trace.scalars.end(), op.scalars.begin(), op.scalars.end());
  trace.records.push_back(
      {std::move(op.signature), first_operand, first_scalar, nullptr, op.write_kind});
  return trace.records.back();
}

// A position in a thread's recorded work. Once that is launched, `events` has what to wait for.
struct Mark {
  Recorder* pending_in = nullptr;
  std::vector<Event> events = {};
};

// Methods require the runtime's lock unless they say otherwise. Those that take the lock as an
// argument may release it temporarily, during which another thread's recorder may be destroyed.
class Recorder {
 public:
  // The calling thread's recorder. The caller must not hold the lock.
  static Recorder& current();
  static const std::vector<Recorder*>& all();
  // Returns a recorder whose trace must be launched before this access to the buffer, or null.
  static Recorder* conflicting(const Buffer& buffer, bool writes, const Recorder* except = nullptr);
  // Takes all threads' failures that were never raised.
  static std::vector<std::string> take_unraised_messages();

  // Owner thread only. Cuts other traces that conflict with the op.
  void append(Lock& lock, OpUse op);
  // Owner thread only. These make the cuts that are due before and after a call by the user.
  void begin_call(Lock& lock, bool splits_fusion);
  void end_call(Lock& lock, bool is_graph = false);
  // Owner thread only. Waits until the stream has room, and launches the trace.
  void cut(Lock& lock, Cause cause);
  // Any thread. If the stream is full, it waits for room without cutting, so call it in a loop.
  void cut_or_wait(Lock& lock, Cause cause);
  // Raises the first failure of this thread's launches that has not been raised yet.
  void raise_failure() const;
  // A copy of the trace, as a cut would find it.
  Trace snapshot() const;
  // Null if the trace does not use the buffer.
  Slot* find_slot(const Buffer& buffer);
  // The stream of the trace's device. The trace must not be empty.
  Stream& stream() const { return *stream_; }

  Trace trace;
  CutPolicy policy;
  std::shared_ptr<Mark> mark;
  std::shared_ptr<Buffer> guard;     // ops recorded now depend on it; owner thread only
  std::atomic<int> whole_steps = 0;  // how many enclosing steps forbid cuts; it needs no lock
  int open_calls = 0;                // only the outermost call may cut; owner thread only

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
