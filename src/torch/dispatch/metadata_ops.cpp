// Ops that are never recorded: they make or change a tensor's sizes, strides and storage.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "torch/device/device.h"
#include "torch/device/host_tensor.h"
#include "torch/device/storage.h"
#include "torch/dispatch/registry.h"

namespace tarry::aten {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using std::optional;

void check_unpinned(optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
}

// Tarry's internal tensors are not filled, because a direct upload needs an unused buffer.
bool fills_new_memory() {
  return at::globalContext().deterministicAlgorithms() &&
         at::globalContext().deterministicFillUninitializedMemory() && !PlainDispatch::is_active();
}

Tensor filled_if_deterministic(Tensor tensor) {
  if (fills_new_memory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

Tensor empty(IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout>,
             optional<at::Device> device, optional<bool> pinned,
             optional<at::MemoryFormat> format) {
  check_unpinned(pinned);
  const OnDevice scope(device);
  return filled_if_deterministic(remember_first_tensor(at::detail::empty_generic(
      sizes, c10::GetAllocator(kDeviceType), c10::DispatchKeySet(kDispatchKey),
      c10::dtype_or_default(dtype), format)));
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, optional<at::ScalarType> dtype,
                     optional<at::Layout>, optional<at::Device> device, optional<bool> pinned) {
  check_unpinned(pinned);
  const OnDevice scope(device);
  return filled_if_deterministic(remember_first_tensor(at::detail::empty_strided_generic(
      sizes, strides, c10::GetAllocator(kDeviceType), c10::DispatchKeySet(kDispatchKey),
      c10::dtype_or_default(dtype))));
}

// Contiguous if `strides` has no data.
void restride(const Tensor& self, IntArrayRef sizes, IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  const size_t item = self.element_size(), offset = self.storage_offset();
  const bool contiguous = strides.data() == nullptr;
  const size_t bytes = contiguous ? at::detail::computeStorageNbytesContiguous(sizes, item, offset)
                                  : at::detail::computeStorageNbytes(sizes, strides, item, offset);
  if (c10::multiply_integers(sizes) > 0 && bytes > self.storage().nbytes())
    resize_storage(self.storage(), bytes);
  if (contiguous) {
    self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  } else {
    self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  }
}

const Tensor& resize(const Tensor& self, IntArrayRef sizes, optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != sizes) restride(self, sizes, {});
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  if (fills_new_memory()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;
}

Tensor& set_storage(Tensor& self, at::Storage storage, int64_t offset, IntArrayRef sizes,
                    IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides, false);
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  restride(self, sizes, strides);
  return self;
}

Tensor& set_empty(Tensor& self) {
  const OnDevice scope(self.device());
  return set_storage(self, new_tensor({0}, {1}, at::kByte).storage(), 0, {0}, {});
}

// Lets `Module.to` replace a Parameter's data in place, so that tied weights stay tied.
bool can_share_impl(const Tensor& self, const Tensor& from) {
  const auto is_plain = [](const Tensor& tensor) {
    return (tensor.is_cpu() || tensor.device().type() == kDeviceType) &&
           tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested();
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

void register_metadata_ops(torch::Library& library) {
  library.impl("empty.memory_format", TORCH_FN(empty));
  library.impl("empty_strided", TORCH_FN(empty_strided));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("set_", TORCH_FN(set_empty));
  library.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  library.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  library.impl("_local_scalar_dense", TORCH_FN(read_scalar));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_share_impl));
  library.impl("record_stream", [](Tensor&, at::Stream) {});
}

}  // namespace tarry::aten
