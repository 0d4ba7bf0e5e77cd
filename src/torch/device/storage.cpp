#include "torch/device/storage.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <unistd.h>

#include <bit>
#include <map>

#include "runtime/record/host_access.h"
#include "runtime/record/record.h"
#include "support/settings.h"
#include "torch/device/device.h"
#include "torch/device/host_tensor.h"

namespace tarry::aten {
namespace {

// Reports storages to the profiler when they are created and freed, so that it can attribute them
// to ops. Their memory is allocated only when the program runs, and never if they are fused away.
void report_to_profiler(runtime::Buffer* buffer, int64_t change) {
  static std::atomic<int64_t> total = 0;  // of those made while it listens, as on the CPU
  if (change > 0) buffer->profiled = c10::memoryProfilingEnabled();
  if (!buffer->profiled) return;
  const int64_t now = total.fetch_add(change, std::memory_order_relaxed) + change;
  c10::reportMemoryUsageToProfiler(
      buffer, change, now, now, {kDeviceType, static_cast<c10::DeviceIndex>(buffer->device.index)});
}

void release_buffer(void* context) {
  auto* buffer = static_cast<runtime::Buffer*>(context);
  report_to_profiler(buffer, -buffer->bytes);
  forget_first_tensor(*buffer);
  runtime::release(buffer);
}

// Returns a fake address for `data_ptr()`, which libraries use as a tensor's identity and to test
// for overlap. The ranges are distinct, and lie outside the valid address space.
void* new_token(size_t bytes) {
  constexpr uint64_t kFirst = uint64_t{1} << 62;
  static std::atomic<uint64_t> unclaimed = 0;
  // Each thread claims a block at a time, which saves most tensors an atomic operation.
  thread_local struct {
    uint64_t next = 0, left = 0;
  } own;
  const uint64_t size = (bytes + 64) / 64 * 64;
  if (size > own.left) {
    own.left = std::max<uint64_t>(size, 1 << 20);
    own.next = unclaimed.fetch_add(own.left, std::memory_order_relaxed);
  }
  own.left -= size;
  return std::bit_cast<void*>(kFirst + std::exchange(own.next, own.next + size) % (kFirst / 2));
}

c10::DataPtr pointer_to(runtime::Buffer* buffer) {
  report_to_profiler(buffer, buffer->bytes);
  return {new_token(buffer->bytes), buffer, release_buffer,
          c10::Device(kDeviceType, static_cast<c10::DeviceIndex>(buffer->device.index))};
}

c10::CachingAllocator::Stat stat(size_t current, size_t peak) {
  c10::CachingAllocator::Stat result;
  result.current = static_cast<int64_t>(current);
  result.peak = static_cast<int64_t>(std::max(current, peak));
  return result;
}

// Asking about memory must not start a plugin. Until one has started, nothing is in use.
runtime::Allocator& allocator_of(c10::DeviceIndex index) {
  static auto* const unused = new runtime::Allocator(runtime::Allocator::Kind::Device);
  if (runtime::devices().empty()) return *unused;
  const OnDevice scope(c10::Device(kDeviceType, index));
  return runtime::devices()[device().index()]->allocator;
}

struct DeviceAllocator : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK_WITH(OutOfMemoryError, bytes < size_t{1} << 56,
                     "tarry: out of memory: tried to allocate ", bytes, " bytes");
    start_hardware();
    return pointer_to(
        runtime::make_buffer(static_cast<int64_t>(bytes), *runtime::devices()[device().index()]));
  }
  void copy_data(void*, const void*, size_t) const override {
    TORCH_CHECK(false, "tarry: device memory cannot be copied by its address");
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { runtime::empty_cache(); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex index) override { allocator_of(index).reset_peak(); }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const auto usage = allocator_of(index).usage();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = stats.active_bytes[0] = stat(usage.in_use, usage.peak);
    stats.reserved_bytes[0] = stat(usage.in_use + usage.cached, usage.peak_held);
    return stats;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    start_hardware();
    const OnDevice scope(c10::Device(kDeviceType, index));
    if (const auto own = runtime::devices()[device().index()]->memory())
      return {own->free, own->total};
    const size_t page = sysconf(_SC_PAGESIZE), limit = settings().memory_limit.number();
    if (limit == 0) return {sysconf(_SC_AVPHYS_PAGES) * page, sysconf(_SC_PHYS_PAGES) * page};
    return {limit - std::min(limit, allocator_of(index).usage().in_use), limit};
  }
};

// A transfer ends within the call that starts it, so a block is free as soon as it is dropped.
struct PinnedAllocator : at::HostAllocator {
  static PinnedAllocator& get() {
    static auto* const instance = new PinnedAllocator();
    return *instance;
  }

  static void release(void* data) {
    const std::lock_guard lock(get().mutex);
    get().blocks.erase(static_cast<char*>(data));
  }

  c10::DataPtr allocate(size_t bytes) override {
    runtime::Block block =
        with_torch_errors([&] { return runtime::pinned_allocator().allocate(bytes); });
    char* data = block.data();
    const std::lock_guard lock(mutex);
    blocks.emplace(data, std::move(block));
    return {data, data, release, c10::DeviceType::CPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool record_event(void* data, void*, c10::Stream) override { return is_pinned(data); }
  void empty_cache() override { runtime::pinned_allocator().empty_cache(); }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override { runtime::pinned_allocator().reset_peak(); }
  at::HostStats get_stats() override {
    const auto usage = runtime::pinned_allocator().usage();
    at::HostStats stats;
    stats.active_bytes = stat(usage.in_use, usage.peak);
    stats.allocated_bytes = stat(usage.in_use + usage.cached, usage.peak_held);
    return stats;
  }

  std::mutex& mutex = mutex_of(Rank::PinnedBlocks);
  std::map<const char*, runtime::Block, std::greater<>> blocks;
};

DeviceAllocator& device_allocator() {
  static auto* const instance = new DeviceAllocator();
  return *instance;
}

}  // namespace

void register_allocators() {
  c10::SetAllocator(kDeviceType, &device_allocator());
  at::setHostAllocator(kDeviceType, &PinnedAllocator::get());
}

c10::Allocator* pinned_allocator() { return &PinnedAllocator::get(); }

bool is_pinned(const void* data) {
  PinnedAllocator& allocator = PinnedAllocator::get();
  const auto* byte = static_cast<const char*>(data);
  const std::lock_guard lock(allocator.mutex);
  const auto below = allocator.blocks.lower_bound(byte);
  return below != allocator.blocks.end() && byte < below->first + below->second.size();
}

runtime::Buffer& buffer_of(const c10::Storage& storage) {
  const c10::DataPtr& pointer = storage.data_ptr();
  if (pointer.get_deleter() != release_buffer) {
    TORCH_CHECK(storage.nbytes() == 0,
                "tarry: this xla tensor's storage was made from an address, such as a slice "
                "of another storage. Addresses on the device are not real; use a view of the "
                "tensor instead.");
    const OnDevice scope(storage.device());
    storage.set_data_ptr_noswap(device_allocator().allocate(0));
  }
  return *static_cast<runtime::Buffer*>(pointer.get_context());
}

c10::Storage storage_on(runtime::Buffer* buffer) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(buffer->bytes), pointer_to(buffer),
          &device_allocator(), true};
}

at::TensorBase tensor_on(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes,
                         c10::IntArrayRef strides, int64_t offset) {
  const c10::DispatchKeySet keys(storage.device_type() == kDeviceType ? kDispatchKey
                                                                      : c10::DispatchKey::CPU);
  auto tensor = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys,
                                                              c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

at::TensorBase new_tensor(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) {
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype));
  return tensor_on({c10::Storage::use_byte_size_t(), bytes, device_allocator().allocate(bytes),
                    &device_allocator(), true},
                   dtype, sizes, strides, 0);
}

at::TensorBase remember_first_tensor(at::TensorBase tensor) {
  c10::raw::weak_intrusive_ptr::incref(tensor.unsafeGetTensorImpl());
  buffer_of(tensor.storage()).first_tensor = tensor.unsafeGetTensorImpl();
  return tensor;
}

void forget_first_tensor(runtime::Buffer& buffer) {
  if (buffer.first_tensor.load() == nullptr) return;
  if (void* first = buffer.first_tensor.exchange(nullptr))
    c10::raw::weak_intrusive_ptr::decref(static_cast<c10::TensorImpl*>(first));
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const OnDevice scope(storage.device());
  const auto kept = static_cast<int64_t>(std::min(bytes, storage.nbytes()));
  const c10::Storage old(c10::Storage::use_byte_size_t(), storage.nbytes(),
                         storage.set_data_ptr(device_allocator().allocate(bytes)));
  storage.set_nbytes(bytes);
  if (kept == 0) return;
  const PlainDispatch plain;
  at::Tensor(tensor_on(storage, at::kByte, {kept}, {1}, 0))
      .copy_(at::Tensor(tensor_on(old, at::kByte, {kept}, {1}, 0)));
}

}  // namespace tarry::aten
