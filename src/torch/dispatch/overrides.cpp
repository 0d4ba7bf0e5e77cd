#include "torch/dispatch/overrides.h"

#include <ATen/TracerMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>

#include "torch/device/device.h"
#include "torch/dispatch/decompositions.h"

namespace tarry::aten {
namespace {

using c10::DispatchKey;

struct Overrider : c10::OperatorKernel {
  Overrider(DispatchKey composite, Override kernel) : composite(composite), kernel(kernel) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, c10::Stack* stack) const {
    if (!kernel(op, *stack)) op.callBoxedForDispatchKey(composite, *stack);
  }

  DispatchKey composite;
  Override kernel;
};

bool is_building_a_graph() {
  using c10::impl::TorchDispatchModeKey;
  return at::tracer::impl::is_dispatch_enabled() ||
         c10::impl::TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::PROXY) ||
         c10::impl::TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FUNCTIONAL);
}

}  // namespace

bool is_ordinary(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kWrappers({DispatchKey::Python, DispatchKey::Batched,
                                           DispatchKey::FuncTorchGradWrapper,
                                           DispatchKey::Functionalize, DispatchKey::ZeroTensor});
  return tensor.defined() && tensor.device().type() == kDeviceType &&
         tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.key_set().has_any(kWrappers) && !is_transformed(tensor) && !is_building_a_graph();
}

void override_composite(const char* name, DispatchKey composite, Override kernel) {
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  const auto add = [&](DispatchKey key) {
    library->impl(name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                                 std::make_unique<Overrider>(composite, kernel))));
  };
  // Inference mode skips autograd's key, and an explicit composite has a derivative of its own.
  add(kDispatchKey);
  if (composite == DispatchKey::CompositeImplicitAutograd) add(DispatchKey::AutogradPrivateUse1);
}

}  // namespace tarry::aten
