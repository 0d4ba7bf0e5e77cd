// Autocast with CUDA's rules. Ops that CUDA refuses under autocast, or cannot run in a half type,
// run in float32.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <map>
#include <span>

#include "autocast_lists.inc"  // PyTorch's AT_FORALL_* macros; see cmake/torch.cmake
#include "torch/device/device.h"
#include "torch/dispatch/registry.h"

// From ATen/autocast_mode.h, which would include every op.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API Tensor cached_cast(at::ScalarType to_type, const Tensor& arg,
                             c10::DeviceType device_type);
}  // namespace at::autocast

namespace tarry::aten {
namespace {

using c10::DispatchKey;

constexpr DispatchKey kAutocastKey = DispatchKey::AutocastPrivateUse1;

enum class Policy : uint8_t {
  None,
  Lower,
  Float,
  FloatByDefault,  // the op has a `dtype` argument, which becomes float32 unless it is given
  Widest
};

// By overload. Any other op that CUDA or the CPU casts goes to float32.
std::map<std::string, Policy> listed_policies() {
  std::map<std::string, Policy> policies;
  const auto add = [&](Policy policy, std::initializer_list<std::string> names) {
    for (const std::string& name : names) policies.emplace("aten::" + name, policy);
  };
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): an overload is joined to its name
#define TARRY_NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),
  add(Policy::Lower, {AT_FORALL_LOWER_PRECISION_FP(TARRY_NAME)});
  add(Policy::FloatByDefault, {AT_FORALL_FP32_SET_OPT_DTYPE(TARRY_NAME)});
  add(Policy::Widest, {AT_FORALL_PROMOTE(TARRY_NAME)});
#undef TARRY_NAME
  // NOLINTEND(bugprone-suspicious-missing-comma)
  // CUDA casts the cuDNN op that these call.
  add(Policy::Lower, {"lstm.input", "lstm.data", "gru.input", "gru.data", "rnn_tanh.input",
                      "rnn_tanh.data", "rnn_relu.input", "rnn_relu.data"});
  // Only the CPU casts these. On CUDA they keep the dtype of their inputs or of their matmuls.
  add(Policy::Lower, {"_addmm_activation", "conv1d.padding", "conv2d.padding", "conv3d.padding",
                      "mkldnn_rnn_layer"});
  add(Policy::Widest, {"index_copy"});
  add(Policy::None,
      {"_native_multi_head_attention", "adaptive_avg_pool3d", "adaptive_max_pool3d", "cat",
       "fake_quantize_per_tensor_affine", "fractional_max_pool2d", "fractional_max_pool3d",
       "max_pool3d", "max_unpool2d", "max_unpool3d", "reflection_pad1d", "reflection_pad2d",
       "replication_pad1d", "replication_pad2d", "replication_pad3d", "stack", "trace"});
  return policies;
}

bool is_eligible(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == kDeviceType && tensor.is_floating_point() &&
         tensor.scalar_type() != at::kDouble;
}

// Returns the dtype that all eligible tensors share, or float32 if they differ.
at::ScalarType widest(std::span<const c10::IValue> arguments) {
  std::optional<at::ScalarType> dtype;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !is_eligible(argument.toTensor())) continue;
    const at::ScalarType next = argument.toTensor().scalar_type();
    dtype = dtype.value_or(next) == next ? next : at::kFloat;
  }
  return dtype.value_or(at::kFloat);
}

void cast(std::span<c10::IValue> arguments, at::ScalarType dtype) {
  for (c10::IValue& argument : arguments) {
    if (argument.isTensor()) {
      argument = at::autocast::cached_cast(dtype, argument.toTensor(), kDeviceType);
    } else if (argument.isTensorList()) {
      std::vector<at::Tensor> tensors = argument.toTensorVector();
      for (at::Tensor& x : tensors) x = at::autocast::cached_cast(dtype, x, kDeviceType);
      argument = tensors;
    }
  }
}

void call_with(Policy policy, const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kAutocastKey);
  const auto arguments = std::span(*stack).last(op.schema().arguments().size());
  if (policy == Policy::FloatByDefault) {
    c10::IValue& dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
    if (dtype.isNone() && is_eligible(arguments[0].toTensor())) dtype = at::kFloat;
  } else if (policy == Policy::Lower) {
    cast(arguments, at::autocast::get_autocast_dtype(kDeviceType));
  } else {
    cast(arguments, policy == Policy::Widest ? widest(arguments) : at::kFloat);
  }
  op.callBoxed(stack);
}

struct Caster : c10::OperatorKernel {
  explicit Caster(Policy policy) : policy(policy) {}
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, c10::Stack* stack) const {
    call_with(policy, op, stack);
  }
  Policy policy;
};

// The key of the op's autocast kernel for CUDA, or failing that for the CPU.
std::optional<DispatchKey> other_key(const c10::OperatorHandle& op) {
  for (DispatchKey key : {DispatchKey::AutocastCUDA, DispatchKey::AutocastCPU}) {
    if (op.hasKernelForDispatchKey(key) && !op.isKernelFallthroughKernel(key)) return key;
  }
  return std::nullopt;
}

// PyTorch 2.11 does not say, so there every kernel is taken to be.
template <typename Handle>
bool is_written_in_cpp(const Handle& op, DispatchKey key) {
  if constexpr (requires { op.lookup(c10::DispatchKeySet()); })
    return op.lookup(c10::DispatchKeySet(key)).isValidUnboxed();
  return true;
}

// For the ops of other libraries, which may be registered at any time.
void fallback(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const std::optional<DispatchKey> key = other_key(op);
  if (!key) {
    op.redispatchBoxed(keys.remove(kAutocastKey), stack);
  } else if (is_written_in_cpp(op, *key)) {
    // A C++ kernel would cast only its own device's tensors, and its policy cannot be queried.
    call_with(Policy::Float, op, stack);
  } else {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(kAutocastKey);
    const at::DeviceType other = key == DispatchKey::AutocastCUDA ? at::kCUDA : at::kCPU;
    const auto restore =
        c10::make_scope_exit([other, dtype = at::autocast::get_autocast_dtype(other)] {
          at::autocast::set_autocast_dtype(other, dtype);
        });
    at::autocast::set_autocast_dtype(other, at::autocast::get_autocast_dtype(kDeviceType));
    op.callBoxedForDispatchKey(*key, *stack);
  }
}

}  // namespace

void register_autocast() {
  (new torch::Library(torch::Library::IMPL, "_", kAutocastKey, __FILE__, __LINE__))
      ->fallback(torch::CppFunction::makeFromBoxedFunction<fallback>());
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", kAutocastKey, __FILE__, __LINE__);
  const std::map<std::string, Policy> policies = listed_policies();
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    const std::string overload = c10::toString(name);
    Policy policy = other_key(*op) ? Policy::Float : Policy::None;
    if (const auto listed = policies.find(overload); listed != policies.end())
      policy = listed->second;
    library.impl(overload.c_str(),
                 policy == Policy::None
                     ? torch::CppFunction::makeFallthrough()
                     : torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Caster>(policy)));
  }
}

}  // namespace tarry::aten
