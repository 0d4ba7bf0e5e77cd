// A capture keeps the ops that a thread records, so that they can be added to a trace again without
// Python, the dispatcher or autograd. A replay is an ordinary trace to the rest of the runtime.
#pragma once

#include <unordered_map>

#include "runtime/record/recorder.h"

namespace tarry::runtime {

class Capture {
 public:
  enum class Mode : uint8_t {
    // The ops do not run. A replay is a launch of its own, on the buffers that the ops had.
    Divert,
    // The ops run as usual. A replay joins the trace, takes other arguments, and makes new results.
    Observe
  };

  // Captures this thread's ops until `end`. `arguments` must be distinct.
  explicit Capture(Mode mode, std::span<Buffer* const> arguments = {});
  virtual ~Capture();
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  // The capture that is under way on this thread, or null.
  static Capture* current() { return current_; }
  static bool diverts() { return current_ != nullptr && current_->mode_ == Mode::Divert; }
  // Call this, without the runtime's lock, before something that a replay could not repeat. It
  // spoils the current capture, and throws if that diverts.
  static void refuse(const char* what);

  // The buffer was created during the capture.
  void adopt(Buffer& buffer);
  void add(const OpUse& op);
  // The place of a result among the buffers that `replay` returns.
  int add_result(Buffer& buffer) { return slot_for(buffer, true); }
  virtual void end();

  // Why it cannot be replayed, or an empty string.
  const std::string& fault() const { return fault_; }
  const Trace& trace() const { return trace_; }

 protected:
  struct Release {
    void operator()(Buffer* buffer) const;
  };
  // The buffers that a replay has created, by slot. They are held until they are taken or dropped.
  using Created = std::vector<std::unique_ptr<Buffer, Release>>;

  // `scalars` stand in for those of the trace.
  Created replay(std::span<Buffer* const> arguments, std::span<const int64_t> scalars) const;

  std::string fault_;

 private:
  enum class Origin : uint8_t {
    Argument,
    Outside,   // it is older than the capture, or was filled by an upload
    Unused,    // it was created during the capture, and no op has used it yet
    Computed,  // it was created during the capture, and gets its contents from the ops
  };
  struct Source {
    Origin origin;
    int64_t bytes;
    Device* device;
  };

  int add_slot(Buffer& buffer, Origin origin);
  int slot_for(Buffer& buffer, bool changes);
  void append_to(Recorder& own, Lock& lock, const std::vector<Buffer*>& buffers,
                 std::span<const int64_t> scalars) const;

  static inline thread_local Capture* current_ = nullptr;
  const Mode mode_;
  Trace trace_;  // after `end`, only the slots that all replays share have a buffer
  std::vector<Source> sources_;
  std::unordered_map<const Buffer*, int> slots_;
};

}  // namespace tarry::runtime
