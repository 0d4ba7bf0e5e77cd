// Storages of device tensors, each backed by a runtime buffer, and pinned host memory.
#pragma once

#include <ATen/core/TensorBase.h>

#include "runtime/memory/buffer.h"

namespace tarry::aten {

void register_allocators();

runtime::Buffer& buffer_of(const c10::Storage& storage);
// Records nothing, and takes no memory yet.
at::TensorBase new_tensor(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype);
// Takes over a buffer from `runtime::make_buffer`.
c10::Storage storage_on(runtime::Buffer* buffer);
// A tensor of the same device as the storage.
at::TensorBase tensor_on(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes,
                         c10::IntArrayRef strides, int64_t offset);
// Swaps in a new buffer, to which the old contents are copied.
void resize_storage(const c10::Storage& storage, size_t bytes);

// Links a new storage's buffer to its first tensor, so that write_kind.cpp can find it from views.
at::TensorBase remember_first_tensor(at::TensorBase tensor);
void forget_first_tensor(runtime::Buffer& buffer);

c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);

}  // namespace tarry::aten
