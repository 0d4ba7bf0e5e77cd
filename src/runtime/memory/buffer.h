// The device memory behind a tensor's storage. Its contents may not have been computed yet.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/memory/failure.h"

namespace tarry::runtime {

class Device;
class Recorder;
class Stream;

// The end of a launch. A stream numbers its launches from 1. An event without a stream is finished.
struct Event {
  Stream* stream = nullptr;
  uint64_t launch = 0;
};

// A buffer's memory. Each back end defines its own subclass.
struct Allocation {
  virtual ~Allocation() = default;
};

struct Buffer {
  Buffer(int64_t bytes, Device& device) : bytes(bytes), device(device) {}

  const int64_t bytes;
  Device& device;
  std::atomic<int> references = 1;
  std::atomic<bool> held = true;      // by its storage
  std::atomic<bool> defined = false;  // an upload or a launch has given it contents
  std::atomic<bool> pending = false;  // some trace uses it

  // What dispatch knows of the tensors on it: see torch/dispatch/write_kind.h.
  std::atomic<void*> first_tensor = nullptr;
  std::atomic<bool> zeroed = false;
  bool profiled = false;  // PyTorch's profiler has been told of its storage

  // Guarded by the runtime's lock. The vectors are empty unless several threads read the buffer.
  struct Use {
    Recorder* recorder = nullptr;
    int slot = 0;
  };
  Use use;
  std::vector<Use> more_uses;
  Event last_write, last_read;
  std::vector<Event> more_reads;

  // These belong to the running program, or to the host once the events above are finished.
  std::unique_ptr<Allocation> allocation;
  Status status;
};

struct Unreference {
  void operator()(Buffer* buffer) const {
    if (buffer->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete buffer;
  }
};
using BufferRef = std::unique_ptr<Buffer, Unreference>;

inline BufferRef share(Buffer& buffer) {
  buffer.references.fetch_add(1, std::memory_order_relaxed);
  return BufferRef(&buffer);
}

}  // namespace tarry::runtime
