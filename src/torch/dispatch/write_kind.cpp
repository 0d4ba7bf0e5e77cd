#include "torch/dispatch/write_kind.h"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "torch/device/storage.h"

namespace tarry::aten {
namespace {

using runtime::WriteKind;

bool is_internal(const at::Tensor& tensor) {
  if (tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj() != nullptr) return false;
  if (tensor.storage().use_count() == 1) return true;
  auto* first = static_cast<c10::TensorImpl*>(buffer_of(tensor.storage()).first_tensor.load());
  if (first == nullptr) return false;
  if (c10::raw::weak_intrusive_ptr::use_count(first) > 0)
    return first->pyobj_slot()->load_pyobj() == nullptr;
  // Outside inference mode, only a kernel can make an alias that autograd does not track.
  return !tensor.is_view() && !tensor.is_inference();
}

bool accumulates_gradient(const Op& op, const at::Tensor& target) {
  if (op.name != "aten::add_.Tensor") return false;
  const auto node = torch::autograd::get_current_node();
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
  return accumulator != nullptr && accumulator->variable.grad().is_same(target);
}

}  // namespace

WriteKind classify_write(const OpSignature& signature, const Invocation& invocation) {
  WriteKind kind = WriteKind::Internal;
  for (int i = 0; i < signature.argument_operands; ++i) {
    if (!signature.operands[i].written) continue;
    const at::Tensor& target = *invocation.tensors[i];
    std::atomic<bool>& zeroed = buffer_of(target.storage()).zeroed;
    if (accumulates_gradient(signature.op, target)) {
      kind = zeroed ? WriteKind::FirstGradient : WriteKind::Gradient;
    } else if (!is_internal(target)) {
      kind = WriteKind::Visible;
    }
    zeroed.store(signature.op.name == "aten::zero_", std::memory_order_relaxed);
  }
  return kind;
}

}  // namespace tarry::aten
