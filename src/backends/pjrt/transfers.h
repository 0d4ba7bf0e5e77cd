// Moves the contents of buffers between the host and a plugin's device.
#pragma once

#include <deque>

#include "backends/pjrt/client.h"
#include "runtime/exec/device.h"

namespace tarry::pjrt {

// As `runtime::Device::map`. The host gets a copy, which is downloaded when it is first needed.
char* map_on_host(runtime::Buffer& buffer, runtime::MapMode mode);

// The transfers for one run of a segment.
// Uploads go on in the background. They, and the host memory that they read, end with this object.
class Transfers {
 public:
  Transfers(const Client& client, int device) : client_(client), device_(device) {}
  ~Transfers();
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  // The buffer's array. One that holds another dtype is sent anew, by way of the host.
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
