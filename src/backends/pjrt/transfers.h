// Moves the contents of buffers between the host and a plugin's device.
#pragma once

#include <deque>

#include "backends/pjrt/client.h"
#include "runtime/exec/device.h"

namespace tarry::pjrt {

// Implements `runtime::Device::map`. The host gets a copy, which is downloaded on first use.
char* map_on_host(runtime::Buffer& buffer, runtime::MapMode mode);

// The transfers for one run of a segment.
// Uploads are asynchronous. The destructor waits for them, and then frees their staging memory.
class Transfers {
 public:
  Transfers(const Client& client, int device) : client_(client), device_(device) {}
  ~Transfers();
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  // Returns the buffer's device array. If that has another dtype, it is re-uploaded via the host.
  PJRT_Buffer* array_of(runtime::Buffer& buffer, ir::DType dtype, int64_t count);
  // An array of i64s or f64s, from their bits.
  PJRT_Buffer* temporary(std::span<const int64_t> words, ir::DType dtype);
  // Makes `array` the buffer's contents.
  void adopt(runtime::Buffer& buffer, Array array, ir::DType dtype, int64_t count) const;

 private:
  struct Upload {
    runtime::Block staging = {};
    Array temporary = {};
    Event done = {};
  };

  const Client& client_;
  int device_;
  std::deque<Upload> uploads_;
};

}  // namespace tarry::pjrt
