#include "backends/pjrt/transfers.h"

#include <cstring>

namespace tarry::pjrt {
namespace {

using runtime::Buffer;

// A PJRT buffer whose bytes are counted in its device's memory usage.
struct DeviceArray {
  DeviceArray(const Client& client, runtime::Allocator& allocator, Array array, ir::DType dtype,
              int64_t count)
      : client(client),
        allocator(allocator),
        array(std::move(array)),
        dtype(dtype),
        bytes(count * ir::size_of(dtype)) {
    allocator.count_external(bytes);
  }
  ~DeviceArray() { allocator.count_external(-bytes); }

  const Client& client;
  runtime::Allocator& allocator;
  const Array array;
  const ir::DType dtype;
  const int64_t bytes;
};

// Guarded by `Rank::PluginAllocations`, as the host may map a buffer that a program is uploading.
struct Allocation : runtime::Allocation {
  char* download(int64_t bytes) {
    if (!on_host) on_host = runtime::pinned_allocator().allocate(bytes);
    // The download may be rounded up to a multiple of 8 bytes, which every block has room for.
    if (on_device && !is_mirrored)
      on_device->client.download(on_device->array.get(), on_host.data(), on_device->bytes);
    return on_host.data();
  }

  std::optional<DeviceArray> on_device;  // if there is none, the contents are in `on_host`
  runtime::Block on_host;
  bool is_mirrored = false;  // the two have the same contents
  bool is_mapped = false;    // the host has a pointer to `on_host`, so it must not be freed
};

Allocation& allocation_of(Buffer& buffer) {
  if (!buffer.allocation) buffer.allocation = std::make_unique<Allocation>();
  return static_cast<Allocation&>(*buffer.allocation);
}

}  // namespace

char* map_on_host(Buffer& buffer, runtime::MapMode mode) {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  Allocation& own = allocation_of(buffer);
  char* const data = own.download(buffer.bytes);
  own.is_mirrored = true;
  own.is_mapped = own.is_mapped || mode != runtime::MapMode::Upload;
  if (mode != runtime::MapMode::Read) own.on_device.reset();
  return data;
}

Transfers::~Transfers() {
  for (const Upload& upload : uploads_) {
    try {
      client_.await(upload.done);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the array has the error too
    }
  }
}

PJRT_Buffer* Transfers::array_of(Buffer& buffer, ir::DType dtype, int64_t count) {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  Allocation& own = allocation_of(buffer);
  if (own.on_device && own.on_device->dtype == dtype) return own.on_device->array.get();
  Array array = !own.on_device && !own.on_host ? client_.allocate(dtype, count, device_) : nullptr;
  if (!array) {
    const char* const contents = own.download(buffer.bytes);
    Upload& upload = uploads_.emplace_back();
    std::tie(array, upload.done) = client_.upload(contents, dtype, count, device_);
    if (!own.is_mapped) upload.staging = std::move(own.on_host);
  }
  own.is_mirrored = own.is_mapped;
  return own.on_device.emplace(client_, buffer.device.allocator, std::move(array), dtype, count)
      .array.get();
}

PJRT_Buffer* Transfers::temporary(std::span<const int64_t> words, ir::DType dtype) {
  Upload& upload = uploads_.emplace_back(runtime::pinned_allocator().allocate(words.size_bytes()));
  std::memcpy(upload.staging.data(), words.data(), words.size_bytes());
  std::tie(upload.temporary, upload.done) =
      client_.upload(upload.staging.data(), dtype, std::ssize(words), device_);
  return upload.temporary.get();
}

void Transfers::adopt(Buffer& buffer, Array array, ir::DType dtype, int64_t count) const {
  const std::lock_guard lock(mutex_of(Rank::PluginAllocations));
  Allocation& own = allocation_of(buffer);
  own.on_device.emplace(client_, buffer.device.allocator, std::move(array), dtype, count);
  own.is_mirrored = false;
  if (!own.is_mapped) own.on_host = {};
}

}  // namespace tarry::pjrt
