// What a storage stands for: bytes on the device, whose contents may be pending.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/exec/failure.h"
#include "runtime/memory/allocator.h"

namespace tarry::runtime {

struct Recorder;

// Launches are numbered from 1, and finish in that order.
using Ticket = uint64_t;

// What a back end has derived from a buffer's contents, such as packed weights.
struct Derived {
  virtual ~Derived() = default;
};

// A buffer's contents on hardware whose memory the host cannot address.
struct Remote {
  virtual ~Remote() = default;
  // May write as far as the next multiple of 8 bytes.
  virtual void download(char* to) const = 0;
};

struct Buffer {
  explicit Buffer(int64_t bytes, int device = 0) : bytes(bytes), device(device) {}

  const int64_t bytes;
  const int device;
  std::atomic<int> references = 1;
  std::atomic<bool> held = true;      // by its storage
  std::atomic<bool> defined = false;  // an upload or a launch has given it contents
  std::atomic<bool> pending = false;  // some trace uses it

  // What the recording of ops knows of the tensors on it: see torch/dispatch/write_kind.h.
  std::atomic<void*> first_tensor = nullptr;
  std::atomic<bool> zeroed = false;

  // Guarded by the engine's lock.
  struct Use {
    Recorder* recorder = nullptr;
    int slot = 0;
  };
  Use use;
  std::vector<Use> more_uses;  // only readers share a buffer
  Ticket last_write = 0, last_use = 0;

  // Belongs to the running program, or to the host once the tickets above are finished.
  Block memory;
  Status status;
  std::unique_ptr<Derived> derived;  // dropped once a program has written to it

  // For such hardware only, and guarded by `Rank::Residence`. `memory` is then the host's copy.
  std::unique_ptr<Remote> remote;  // if there is none, the contents are in `memory`
  bool mirrored = false;           // `memory` holds what `remote` does
  bool lent = false;               // the host has had the address of `memory`, so it must stay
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
