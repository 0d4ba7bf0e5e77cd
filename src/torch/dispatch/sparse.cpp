#include "torch/dispatch/sparse.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <torch/library.h>

#include <map>
#include <set>

#include "torch/device/device.h"
#include "torch/device/host_tensor.h"
#include "torch/signature/invocation.h"

namespace tarry::aten {
namespace {

using at::Tensor;
using c10::DispatchKey;

// PyTorch's kernels for these touch no memory, and only call other ops, so they serve any device.
const std::set<std::string, std::less<>> kDeviceAgnostic = {
    "aten::_coalesced_",
    "aten::_dimI",
    "aten::_dimV",
    "aten::_indices",
    "aten::_nnz",
    "aten::_sparse_broadcast_to",
    "aten::_sparse_coo_tensor_with_dims",
    "aten::_sparse_coo_tensor_with_dims_and_tensors",
    "aten::_to_dense",
    "aten::_values",
    "aten::add.Tensor",
    "aten::add_.Tensor",
    "aten::clone",
    "aten::copy_",
    "aten::copy_sparse_to_sparse_",
    "aten::dense_dim",
    "aten::empty.memory_format",
    "aten::empty_like",
    "aten::indices",
    "aten::is_coalesced",
    "aten::is_pinned",
    "aten::neg",
    "aten::neg.out",
    "aten::permute",
    "aten::resize_as_sparse_",
    "aten::sparse_dim",
    "aten::sparse_resize_",
    "aten::sparse_resize_and_clear_",
    "aten::sub.Tensor",
    "aten::sub_.Tensor",
    "aten::unsqueeze",
    "aten::values",
    "aten::view_as_complex",
    "aten::view_as_real",
    "aten::zero_",
    "aten::zeros.out"};

void call_cpu_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::SparseCPU, *stack);
}

struct HostCopy {
  explicit HostCopy(const Tensor& tensor)
      : original(tensor),
        host(tensor.cpu()),
        values(host.is_sparse() ? host._values() : Tensor()) {}

  void write_back() const {
    if (!host.is_sparse()) {
      original.resize_(host.sizes()).copy_(host);
    } else if (host._values().is_set_to(values) && host.sizes() == original.sizes() &&
               values.sizes() == original._values().sizes()) {
      // The kernel has kept the values' memory, so views of them must see the change.
      original._values().copy_(values);
      original._indices().copy_(host._indices());
      original._coalesced_(host.is_coalesced());
    } else {
      original.sparse_resize_and_clear_(host.sizes(), host.sparse_dim(), host.dense_dim());
      original.copy_(host);
    }
  }

  Tensor original, host, values;
};

// The number of entries in a sparse result depends on values, so such an op has to run at once.
void run_on_host_copies(const c10::OperatorHandle& op, c10::Stack* stack) {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const size_t first = stack->size() - parameters.size();
  std::map<const c10::TensorImpl*, HostCopy> copies;
  std::vector<const HostCopy*> written;
  c10::Device home = device();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const c10::AliasInfo* alias = parameters[i].alias_info();
    const bool writes = alias != nullptr && alias->isWrite();
    (*stack)[first + i] = map_tensors((*stack)[first + i], [&](const Tensor& tensor) {
      if (tensor.is_cpu() && tensor.dim() == 0 && !writes) return tensor;
      TORCH_CHECK(is_on_device(tensor) && (copies.empty() || tensor.device() == home),
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  home, " and ", tensor.device(), "! (in ", op.operator_name(), ")");
      home = tensor.device();
      const HostCopy& copy = copies.try_emplace(tensor.unsafeGetTensorImpl(), tensor).first->second;
      if (writes) written.push_back(&copy);
      return copy.host;
    });
  }
  op.callBoxed(stack);
  const OnDevice scope(home);
  for (const HostCopy* copy : written) copy->write_back();
  for (size_t i = first; i < stack->size(); ++i) {
    (*stack)[i] = map_tensors((*stack)[i], [&](const Tensor& result) {
      for (const auto& [_, copy] : copies) {
        if (copy.host.is_same(result)) return copy.original;
      }
      return upload(result);
    });
  }
}

// Whether `sparse` picks out rows of `dense`, as a gradient does of an embedding's table.
bool picks_rows(const Tensor& sparse, const Tensor& dense) {
  return sparse.is_sparse() && sparse.sparse_dim() == 1 && dense.layout() == at::kStrided &&
         sparse.sizes() == dense.sizes() && sparse.dtype() == dense.dtype() &&
         dense.is_floating_point() && sparse.device() == dense.device();
}

// Optimizers use this op and the next on the whole embedding table, so avoid copying it to the CPU.
void add_out(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, 4);
  const Tensor self = arguments[0].toTensor(), other = arguments[1].toTensor();
  if (!picks_rows(other, self) || !arguments[3].toTensor().is_same(self))
    return run_on_host_copies(op, stack);
  self.index_add_(0, other._indices()[0], other._values(), arguments[2].toScalar());
  torch::jit::drop(*stack, 3);
}

void sparse_mask(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, 2);
  const Tensor self = arguments[0].toTensor(), mask = arguments[1].toTensor();
  if (!picks_rows(mask, self) || !mask.is_coalesced()) return run_on_host_copies(op, stack);
  torch::jit::drop(*stack, 2);
  stack->emplace_back(at::_sparse_coo_tensor_unsafe(mask._indices().clone(),
                                                    self.index_select(0, mask._indices()[0]),
                                                    mask.sizes(), mask.options(), true));
}

torch::CppFunction kernel_for(const std::string& name) {
  using torch::CppFunction;
  if (name == "aten::add.out") return CppFunction::makeFromBoxedFunction<add_out>();
  if (name == "aten::sparse_mask") return CppFunction::makeFromBoxedFunction<sparse_mask>();
  if (kDeviceAgnostic.contains(name)) return CppFunction::makeFromBoxedFunction<call_cpu_kernel>();
  return CppFunction::makeFromBoxedFunction<run_on_host_copies>();
}

}  // namespace

void register_sparse_ops() {
  auto& library = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::SparsePrivateUse1,
                                      __FILE__, __LINE__);
  for (const c10::OperatorName& op :
       c10::Dispatcher::singleton().getRegistrationsForDispatchKey(DispatchKey::SparseCPU)) {
    const std::string name = c10::toString(op);
    if (name.starts_with("aten::")) library.impl(name.c_str(), kernel_for(name));
  }
}

}  // namespace tarry::aten
