// Puts buffers' contents on the device, for one run of a segment, and takes in its results.
#pragma once

#include <deque>

#include "backends/pjrt/client.h"
#include "runtime/memory/buffer.h"

namespace tarry::pjrt {

// Uploads go on in the background. They, and the host memory that they read, end with this object.
class Transfers {
 public:
  Transfers(const Client& client, int device) : client_(client), device_(device) {}
  ~Transfers();
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  // The buffer's array. One that holds another dtype is sent anew, by way of the host.
  PJRT_Buffer* resident(runtime::Buffer& buffer, ir::DType dtype, int64_t count);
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
