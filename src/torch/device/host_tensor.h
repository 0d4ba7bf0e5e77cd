// Moves values between device tensors and CPU tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tarry::aten {

// Within its scope, ops go straight to their kernels: no autograd, autocast, modes or transforms.
class PlainDispatch {
 public:
  PlainDispatch() { ++depth_; }
  ~PlainDispatch() { --depth_; }
  // Whether an op was called by Tarry itself, and not by the user's program.
  static bool is_active() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
  c10::impl::ForceDispatchKeyGuard guard_{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

// A CPU storage over memory that it does not own. Growing it moves it elsewhere.
c10::Storage borrow(char* data, size_t bytes);
// Copies the conjugate and negative bits.
void copy_flags(const at::Tensor& to, const at::Tensor& from);
// A tensor with the sizes, strides, offset and flags of `model`, on another storage.
at::Tensor like_on(const at::Tensor& model, c10::Storage storage);
void check_within_storage(const at::Tensor& tensor);

// A device tensor with the CPU tensor's present values and strides.
at::Tensor upload(const at::Tensor& source);
// Copies between the device and another one, as `copy_` does.
void transfer(const at::Tensor& to, const at::Tensor& from);
c10::Scalar read_scalar(const at::Tensor& tensor);

}  // namespace tarry::aten
