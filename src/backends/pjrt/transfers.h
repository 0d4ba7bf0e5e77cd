// Moves the contents of buffers between the host and a plugin's devices.
#pragma once

#include <deque>

#include "backends/pjrt/client.h"
#include "backends/pjrt/stablehlo/layout.h"
#include "runtime/exec/device.h"

namespace tarry::pjrt {

// Implements `runtime::Device::map`. The host gets a copy, which is downloaded on first use.
char* map_on_host(runtime::Buffer& buffer, runtime::MapMode mode);

// The layout in which programs take the buffer, or null if none has used it yet.
const Layout* layout_of(runtime::Buffer& buffer);
// The next program that needs the contents moves them, by way of the host.
void set_layout(runtime::Buffer& buffer, const Layout* layout);

// The transfers for one run of a segment, which runs on the devices from `first` on.
// Uploads are asynchronous. The destructor waits for them, and then frees their staging memory.
class Transfers {
 public:
  Transfers(const Client& client, int first, int devices)
      : client_(client), first_(first), arguments_(devices) {}
  ~Transfers();
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  // Each of these adds an argument for every device.
  void pass(runtime::Buffer& buffer, const Layout* layout);
  // An array of i64s or f64s, from their bits.
  void pass(std::span<const int64_t> words, ir::DType dtype);
  const Client::Arguments& arguments() const { return arguments_; }

  // Makes `shards` the buffer's contents.
  void adopt(runtime::Buffer& buffer, const Layout* layout, std::vector<Array> shards) const;

 private:
  std::vector<Array> upload(const char* contents, const Layout& layout);
  void pass(const std::vector<Array>& shards);

  const Client& client_;
  int first_;
  Client::Arguments arguments_;
  std::vector<runtime::Block> staging_;
  std::deque<std::vector<Array>> temporaries_;
  std::vector<Event> uploads_;
};

}  // namespace tarry::pjrt
