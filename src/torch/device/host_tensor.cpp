#include "torch/device/host_tensor.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "runtime/record/capture.h"
#include "runtime/record/host_access.h"
#include "support/stats.h"
#include "torch/device/device.h"
#include "torch/device/mapped_pages.h"
#include "torch/device/storage.h"

namespace tarry::aten {
namespace {

size_t bytes_needed(const at::Tensor& tensor, int64_t offset) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.element_size(),
                                          offset);
}

// Waits for the tensor's values, and returns a CPU tensor that aliases them.
at::Tensor read(const at::Tensor& tensor, const char* cause) {
  check_within_storage(tensor);
  runtime::HostAccess access{&buffer_of(tensor.storage()), false};
  ++stats().host_reads;
  stats().bytes_read += static_cast<int64_t>(tensor.nbytes());
  const Stopwatch watch(stats().read_seconds);
  runtime::acquire({&access, 1}, {cause, runtime::Cause::Kind::HostRead});
  return like_on(tensor, borrow(access.data, access.buffer->bytes));
}

bool is_copied_byte_for_byte(const at::Tensor& to, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& x) {
    return x.is_cpu() && x.has_storage() && !x.is_conj() && !x.is_neg() && !x._is_zerotensor();
  };
  return is_plain(to) && is_plain(from) && from.dtype() == to.dtype() &&
         from.sizes() == to.sizes() && from.strides() == to.strides() &&
         to.is_non_overlapping_and_dense();
}

// PyTorch would copy on OpenMP's threads, which then spin for milliseconds on the cores that the
// next program needs. So only a copy that takes about that long is left to it.
void copy_on_host(const at::Tensor& to, const at::Tensor& from) {
  constexpr size_t kMostSerialBytes = 8 << 20;
  if (is_copied_byte_for_byte(to, from) && to.nbytes() > 0 && to.nbytes() <= kMostSerialBytes) {
    std::memcpy(to.mutable_data_ptr(), from.const_data_ptr(), to.nbytes());
  } else {
    to.copy_(from);
  }
}

// Whether it is large, and lies in memory that PyTorch has not allocated.
bool may_be_mapped_weight(const at::Tensor& to, const at::Tensor& from) {
  return to.nbytes() >= 1 << 20 && is_copied_byte_for_byte(to, from) && !from.storage().resizable();
}

// Copies without recording anything, if `to` is all of a buffer that nothing has used.
bool initialise(const at::Tensor& to, const at::Tensor& from) {
  runtime::Buffer& buffer = buffer_of(to.storage());
  return to.is_non_overlapping_and_dense() && to.storage_offset() == 0 &&
         std::cmp_equal(to.nbytes(), buffer.bytes) && runtime::initialise(buffer, [&](char* data) {
           const at::Tensor host = like_on(to, borrow(data, buffer.bytes));
           if (may_be_mapped_weight(host, from))
             return copy_and_unmap(data, static_cast<const char*>(from.const_data_ptr()),
                                   to.nbytes());
           copy_on_host(host, from);
         });
}

}  // namespace

c10::Storage borrow(char* data, size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(data, c10::DeviceType::CPU),
          c10::GetCPUAllocator(), true};
}

void copy_flags(const at::Tensor& to, const at::Tensor& from) {
  if (from.is_conj()) to._set_conj(true);
  if (from.is_neg()) to._set_neg(true);
}

at::Tensor like_on(const at::Tensor& model, c10::Storage storage) {
  at::Tensor tensor = tensor_on(std::move(storage), model.scalar_type(), model.sizes(),
                                model.strides(), model.storage_offset());
  copy_flags(tensor, model);
  return tensor;
}

void check_within_storage(const at::Tensor& tensor) {
  const size_t needed = bytes_needed(tensor, tensor.storage_offset());
  TORCH_CHECK(needed <= tensor.storage().nbytes(), "tarry: a tensor of sizes ", tensor.sizes(),
              " needs ", needed, " bytes of storage, but its storage has been resized to ",
              tensor.storage().nbytes());
}

at::Tensor upload(const at::Tensor& source) {
  if (source.is_sparse()) return source.to(device());
  TORCH_CHECK_NOT_IMPLEMENTED(
      source.layout() == at::kStrided && !source.is_quantized() && !source.is_nested(),
      "tarry: the xla device has no sparse, quantized or nested tensors except COO ones; use the "
      "CPU for them");
  at::Tensor tensor = new_tensor(source.sizes(), source.strides(), source.scalar_type());
  copy_flags(tensor, source);
  if (const size_t bytes = bytes_needed(source, 0); bytes > 0) {
    runtime::initialise(buffer_of(tensor.storage()),
                        [&](char* data) { std::memcpy(data, source.const_data_ptr(), bytes); });
  }
  return tensor;
}

void transfer(const at::Tensor& to, const at::Tensor& from) {
  const PlainDispatch plain;
  if (to.device().type() != kDeviceType) {
    copy_on_host(to, read(from, "a copy to the CPU"));
  } else if (from.device().type() == kDeviceType) {
    transfer(to, read(from, "a copy to another device"));
  } else if (runtime::Capture::diverts() || !initialise(to, from)) {
    // Every replay copies what the host's tensor holds now. CUDA would read pinned memory again.
    if (runtime::Capture::diverts() && from.has_storage() && is_pinned(from.storage().data()))
      runtime::Capture::refuse("a copy from pinned memory");
    const at::Tensor staged = at::empty_like(from, to.options());
    initialise(staged, from);
    to.copy_(staged);
  }
}

c10::Scalar read_scalar(const at::Tensor& tensor) {
  return with_torch_errors([&] {
    return at::native::_local_scalar_dense_cpu(read(tensor, "a read of a scalar, as by .item()"));
  });
}

}  // namespace tarry::aten
