#include "backends/pjrt/transfers.h"

#include <cstring>

#include "runtime/hardware.h"

namespace tarry::pjrt {
namespace {

using runtime::Buffer;

struct Resident : runtime::Remote {
  Resident(const Client& client, Array array, ir::DType dtype, int64_t count, int device)
      : client(client),
        array(std::move(array)),
        dtype(dtype),
        bytes(count * ir::size_of(dtype)),
        device(device) {
    runtime::device_allocator().count_remote(bytes);
  }
  ~Resident() override { runtime::device_allocator().count_remote(-bytes); }

  void download(char* to) const override { client.download(array.get(), to, bytes); }

  const Client& client;
  const Array array;
  const ir::DType dtype;
  const int64_t bytes;
  const int device;
};

}  // namespace

Transfers::~Transfers() {
  for (const Upload& upload : uploads_) {
    try {
      client_.await(upload.done);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the array has the error too
    }
  }
}

PJRT_Buffer* Transfers::resident(Buffer& buffer, ir::DType dtype, int64_t count) {
  const std::lock_guard lock(mutex_of(Rank::Residence));
  const auto* old = static_cast<const Resident*>(buffer.remote.get());
  if (old != nullptr && old->dtype == dtype && old->device == device_) return old->array.get();
  Array array =
      old == nullptr && !buffer.memory ? client_.allocate(dtype, count, device_) : nullptr;
  if (!array) {
    if (!buffer.memory) buffer.memory = runtime::pinned_allocator().allocate(buffer.bytes);
    if (old != nullptr && !buffer.mirrored) old->download(buffer.memory.data());
    Upload& upload = uploads_.emplace_back();
    std::tie(array, upload.done) = client_.upload(buffer.memory.data(), dtype, count, device_);
    if (!buffer.lent) upload.staging = std::move(buffer.memory);
  }
  PJRT_Buffer* handle = array.get();
  buffer.remote = std::make_unique<Resident>(client_, std::move(array), dtype, count, device_);
  buffer.mirrored = buffer.lent;
  return handle;
}

PJRT_Buffer* Transfers::temporary(std::span<const int64_t> words, ir::DType dtype) {
  Upload& upload = uploads_.emplace_back(runtime::pinned_allocator().allocate(words.size_bytes()));
  std::memcpy(upload.staging.data(), words.data(), words.size_bytes());
  std::tie(upload.temporary, upload.done) =
      client_.upload(upload.staging.data(), dtype, std::ssize(words), device_);
  return upload.temporary.get();
}

void Transfers::adopt(Buffer& buffer, Array array, ir::DType dtype, int64_t count) const {
  const std::lock_guard lock(mutex_of(Rank::Residence));
  buffer.remote.reset();  // first, so that the peak does not count a donated array twice
  buffer.remote = std::make_unique<Resident>(client_, std::move(array), dtype, count, device_);
  buffer.mirrored = false;
  if (!buffer.lent) buffer.memory = {};
}

}  // namespace tarry::pjrt
