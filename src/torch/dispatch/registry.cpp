#include "torch/dispatch/registry.h"

#include <torch/library.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "torch/device/device.h"
#include "torch/dispatch/decompositions.h"
#include "torch/dispatch/dispatch.h"
#include "torch/dispatch/grouped_mm.h"
#include "torch/dispatch/packed_sequence.h"
#include "torch/dispatch/quantized.h"
#include "torch/dispatch/rnn.h"
#include "torch/dispatch/sparse.h"

namespace tarry::aten {
namespace {

using c10::DispatchKey;

// Their composite kernels access memory directly, need more than ops, or raise different errors.
const std::set<std::string> kNeedsCpuKernel = {"aten::addr_",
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

// A few ops are Tarry's own, and exist only as lowerings.
constexpr const char* kOwnPrefix = "tarry::";

std::vector<const Op*> lowered;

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

// For ops from outside ATen. They may be redefined at any time, so their `Op` is not cached.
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

void return_first_argument(const c10::OperatorHandle& handle, c10::Stack* stack) {
  torch::jit::drop(*stack, handle.schema().arguments().size() - 1);
}

using Overloads = std::map<std::string, std::vector<c10::OperatorHandle>>;

// A lowering covers the overloads that it names, and their in-place and `out=` forms.
std::map<std::string, const ops::Lowering*> find_lowerings(Overloads& overloads, bool complex) {
  std::map<std::string, const ops::Lowering*> found;
  for (const ops::Lowering& lowering : ops::Table::all()) {
    if (lowering.traits.complex != complex) continue;
    std::istringstream names(lowering.names);
    for (std::string name; names >> name;) {
      if (!name.starts_with(kOwnPrefix)) name.insert(0, "aten::");
      const std::string base = name.substr(0, name.find('.'));
      const auto named = std::ranges::find(
          overloads[base], name, [](const auto& op) { return c10::toString(op.operator_name()); });
      TORCH_CHECK(named != overloads[base].end(), "tarry: there is a lowering for ", name,
                  ", which PyTorch lacks");
      found[name] = &lowering;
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

const std::vector<const Op*>& lowered_ops() { return lowered; }

void register_ops() {
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", kDispatchKey, __FILE__, __LINE__);
  auto& own =
      *new torch::Library(torch::Library::FRAGMENT, "tarry", std::nullopt, __FILE__, __LINE__);
  register_metadata_ops(library);
  register_attention_choice(library);
  register_rnn(own);
  register_quantized_ops(own);
  register_grouped_mm(own);
  own.def("shard_(Tensor(a!) self, int[] mesh, int[] devices, int[][] axes) -> Tensor(a!)",
          torch::dispatch(DispatchKey::CompositeExplicitAutograd,
                          torch::CppFunction::makeFromBoxedFunction<return_first_argument>()));
  register_packed_sequence();
  Overloads overloads;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && (name.name.starts_with("aten::") || name.name.starts_with(kOwnPrefix)))
      overloads[name.name].push_back(*op);
  }
  const auto lowerings = find_lowerings(overloads, false),
             complex = find_lowerings(overloads, true);
  // Register each op, since many also have a composite kernel that would outrank a boxed fallback.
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
        if (complex.contains(op->name)) op->complex_lowering = complex.at(op->name);
        lowered.push_back(op);
      }
      auto kernel = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(*op));
      (base.starts_with(kOwnPrefix) ? own : library)
          .impl(op->name.c_str(), torch::dispatch(kDispatchKey, std::move(kernel)));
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
  register_sparse_ops();
}

}  // namespace tarry::aten
