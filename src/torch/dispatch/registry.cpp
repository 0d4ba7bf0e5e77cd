#include "torch/dispatch/registry.h"

#include <torch/library.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "support/stats.h"
#include "torch/device/device.h"
#include "torch/dispatch/decompositions.h"
#include "torch/dispatch/dispatch.h"

namespace tarry::aten {
namespace {

using c10::DispatchKey;
using Names = std::set<std::string, std::less<>>;

// Writes that the schemas do not declare.
const Names kUpdatesStatistics = {"aten::native_batch_norm", "aten::batch_norm_update_stats"};
// Their results' sizes depend on values, though they lack the tag that says so.
const Names kValueDependent = {"aten::_histogramdd_bin_edges", "aten::_pack_padded_sequence",
                               "aten::_nested_tensor_from_mask", "aten::_rowwise_prune"};
// As on CUDA, some of their tensors may be on the CPU.
const Names kTakesHostTensors = {"aten::_ctc_loss", "aten::_ctc_loss_backward", "aten::bernoulli_"};
// Their generic kernels touch memory, need more of a device than its ops, or raise other errors.
const Names kNeedsCpuKernel = {"aten::addr_",
                               "aten::mode",
                               "aten::conj_physical_",
                               "aten::_grid_sampler_2d_cpu_fallback",
                               "aten::_grid_sampler_2d_cpu_fallback_backward",
                               "aten::_nnpack_spatial_convolution",
                               "aten::mkldnn_convolution",
                               "aten::_rowwise_prune",
                               "aten::choose_qparams_optimized",
                               "aten::_sobol_engine_draw",
                               "aten::_sobol_engine_ff_",
                               "aten::_sobol_engine_scramble_",
                               "aten::_sobol_engine_initialize_state_"};

std::vector<const Op*> lowered;

bool holds(const c10::TypePtr& type, c10::TypeKind kind) {
  return type->kind() == kind ||
         std::ranges::any_of(type->containedTypes(),
                             [&](const c10::TypePtr& inner) { return holds(inner, kind); });
}

std::vector<std::string> input_types(const c10::FunctionSchema& schema) {
  std::vector<std::string> types;
  for (const c10::Argument& argument : schema.arguments()) {
    if (!argument.is_out()) types.push_back(argument.type()->str());
  }
  return types;
}

struct Kernel : c10::OperatorKernel {
  explicit Kernel(const Op& op) : op(op) {}
  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack* stack) {
    dispatch(op, *stack);
  }
  const Op& op;
};

// For ops from outside ATen. They may be redefined at any time, so nothing is kept of them.
void fallback(const c10::OperatorHandle& handle, c10::Stack* stack) {
  dispatch(Op(handle), *stack);
}

void refuse_layout(const c10::OperatorHandle& handle, c10::Stack*) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      false,
      "tarry: the xla device has no sparse, quantized or nested tensors except COO ones, which ",
      handle.operator_name(), " needs here; use the CPU for them");
}

void refuse_stale_device(const c10::OperatorHandle&, c10::Stack*) {
  TORCH_CHECK(
      false,
      "tarry: this torch.device(\"xla\") was made before `import tarry`, and names PyTorch/XLA's "
      "device. Import tarry first, or use tarry.device().");
}

using Overloads = std::map<std::string, std::vector<c10::OperatorHandle>>;

// An entry's ops are those that it names, and their in-place and `out=` forms.
std::map<std::string, const ops::Lowering*> find_lowerings(Overloads& overloads) {
  std::map<std::string, const ops::Lowering*> found;
  for (const ops::Lowering& lowering : ops::Table::all()) {
    std::istringstream names(lowering.names);
    for (std::string name; names >> name;) {
      const std::string base = "aten::" + name.substr(0, name.find('.'));
      const auto named = std::ranges::find(overloads[base], "aten::" + name, [](const auto& op) {
        return c10::toString(op.operator_name());
      });
      TORCH_CHECK(named != overloads[base].end(), "tarry: there is a lowering for ", name,
                  ", which PyTorch lacks");
      found["aten::" + name] = &lowering;
      for (const std::string& relative : {base, base + "_"}) {
        for (const c10::OperatorHandle& op : overloads[relative]) {
          if (op.schema().is_mutable() &&
              input_types(op.schema()) == input_types(named->schema()) &&
              op.hasKernelForDispatchKey(DispatchKey::CPU)) {
            found.try_emplace(c10::toString(op.operator_name()), &lowering);
          }
        }
      }
    }
  }
  return found;
}

void register_fallback(DispatchKey key, torch::CppFunction function) {
  (new torch::Library(torch::Library::IMPL, "_", key, __FILE__, __LINE__))
      ->fallback(std::move(function));
}

}  // namespace

Op::Op(const c10::OperatorHandle& handle)
    : handle(handle),
      name(c10::toString(handle.operator_name())),
      seeded(handle.hasTag(at::Tag::nondeterministic_seeded)),
      copies(name == "aten::copy_"),
      aten_calls(stats().aten_call_counter(name)) {
  const c10::FunctionSchema& schema = handle.schema();
  const Names operands = {"self", "other", "exponent", "min", "max"};
  for (const c10::Argument& argument : schema.arguments()) {
    const bool tensor = holds(argument.type(), c10::TypeKind::TensorType);
    const bool written =
        (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
        (kUpdatesStatistics.contains(schema.name()) && argument.name().starts_with("running_"));
    if (holds(argument.type(), c10::TypeKind::GeneratorType))
      generator = static_cast<int>(parameters.size());
    parameters.push_back(
        {holds(argument.type(), c10::TypeKind::NumberType),
         tensor || operands.contains(argument.name()), written,
         argument.type()->str() == "Tensor?[]" || kTakesHostTensors.contains(schema.name())});
    inputs += argument.is_out() ? 0 : 1;
    writes = writes || written;
  }
  for (const c10::Argument& result : schema.returns()) {
    const auto is_it = [&](const c10::Argument& argument) {
      return result.alias_info() != nullptr && result.alias_info()->isWrite() &&
             argument.alias_info() != nullptr && *argument.alias_info() == *result.alias_info();
    };
    const auto same = std::ranges::find_if(schema.arguments(), is_it);
    returned.push_back(same == schema.arguments().end()
                           ? -1
                           : static_cast<int>(same - schema.arguments().begin()));
    deferrable = deferrable && holds(result.type(), c10::TypeKind::TensorType);
  }
  seeded = seeded || generator >= 0;
  deferrable = deferrable && name.starts_with("aten::") && (writes || !returned.empty()) &&
               !handle.hasTag(at::Tag::dynamic_output_shape) &&
               !kValueDependent.contains(schema.name());
}

const std::vector<const Op*>& lowered_ops() { return lowered; }

void register_ops() {
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", kDispatchKey, __FILE__, __LINE__);
  register_metadata_ops(library);
  register_attention_choice(library);
  Overloads overloads;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && name.name.starts_with("aten::")) overloads[name.name].push_back(*op);
  }
  const auto lowerings = find_lowerings(overloads);
  // The fallback is not enough: many ops with a CPU kernel also have a generic one that outranks
  // it.
  for (const auto& [base, handles] : overloads) {
    for (const c10::OperatorHandle& handle : handles) {
      const auto lowering = lowerings.find(c10::toString(handle.operator_name()));
      if (handle.hasKernelForDispatchKey(kDispatchKey) ||
          !(lowering != lowerings.end() || handle.hasKernelForDispatchKey(DispatchKey::CPU) ||
            kNeedsCpuKernel.contains(base))) {
        continue;
      }
      auto* op = new Op(handle);
      if (lowering != lowerings.end()) {
        op->lowering = lowering->second;
        lowered.push_back(op);
      }
      library.impl(op->name.c_str(),
                   torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(*op)));
    }
  }
  register_fallback(kDispatchKey, torch::CppFunction::makeFromBoxedFunction<fallback>());
  register_fallback(DispatchKey::XLA,
                    torch::CppFunction::makeFromBoxedFunction<refuse_stale_device>());
  for (DispatchKey key :
       {DispatchKey::SparsePrivateUse1, DispatchKey::SparseCsrPrivateUse1,
        DispatchKey::QuantizedPrivateUse1, DispatchKey::NestedTensorPrivateUse1}) {
    register_fallback(key, torch::CppFunction::makeFromBoxedFunction<refuse_layout>());
  }
  register_decompositions();
  register_autocast();
}

}  // namespace tarry::aten
