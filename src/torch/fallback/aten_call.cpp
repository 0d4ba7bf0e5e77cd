#include "torch/fallback/aten_call.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>

#include "ir/philox.h"
#include "runtime/exec/device.h"
#include "runtime/record/host_access.h"
#include "support/stats.h"
#include "torch/device/device.h"
#include "torch/device/host_tensor.h"
#include "torch/device/storage.h"
#include "torch/fallback/cpu_kernel.h"

namespace tarry::aten {
namespace {

// Up to here, running an op once more on zeros costs about as much as a cut and a compile.
constexpr int64_t kMostDryRunElements = 1 << 18;
// A fallback's cost is unknown, so estimate it generously from the size of its operands.
constexpr int64_t kWorkPerElement = 100;

OperandType type_of(const at::Tensor& tensor) {
  return {ir::DType::Opaque, tensor.sizes().vec(), tensor.strides().vec()};
}

// The arguments, with `hosts` in place of the operands, and the CPU in place of the device.
c10::Stack on_host(std::span<const c10::IValue> arguments, std::span<const at::Tensor> hosts) {
  c10::Stack stack;
  auto next = hosts.begin();
  for (const c10::IValue& argument : arguments) {
    stack.push_back(argument.isDevice() ? c10::Device(c10::kCPU)
                                        : map_tensors(argument, [&](const at::Tensor& tensor) {
                                            return is_on_device(tensor) ? *next++ : tensor;
                                          }));
  }
  return stack;
}

// Puts in the numbers whose values are not part of the signature.
void set_numbers(c10::IValue& value, const ops::Arg& arg, const int64_t* scalars) {
  if (arg.kind == ops::Arg::Kind::Number && arg.bits_index < 0) value = number_of(arg, scalars);
  for (size_t i = 0; i < arg.items.size(); ++i) {
    if (arg.items[i].kind == ops::Arg::Kind::Number && arg.items[i].bits_index < 0)
      value.toList().set(i, number_of(arg.items[i], scalars));
  }
}

// Seeding the CPU's generator would keep only 32 bits, and calls would soon draw the same numbers.
at::Generator generator_for(int64_t key, int64_t counter) {
  at::Generator generator = at::detail::createCPUGenerator(0);
  auto* const cpu = generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu->engine();
  at::mt19937_data_pod data = engine.data();
  for (size_t i = 0; i < data.state_.size(); i += 2) {
    const uint64_t bits = ir::philox(counter + i, key);
    std::memcpy(&data.state_[i], &bits, sizeof bits);
  }
  engine.set_data(data);
  cpu->set_engine(engine);
  return generator;
}

c10::Stack call_on_host(const Op& op, c10::Stack stack, const int64_t* stream) {
  if (op.generator >= 0) stack[op.generator] = generator_for(stream[0], stream[1]);
  call_cpu_kernel(op, stack);
  return stack;
}

class AtenCall : public OpSignature {
 public:
  AtenCall(const Op& op, const Invocation& invocation, Arguments arguments)
      : OpSignature(op, invocation) {
    if (invocation.declined) declined = *invocation.declined;
    for (const c10::IValue& argument : arguments) {
      // Device tensors are kept as empty stand-ins, and CPU scalars as they are now.
      arguments_.push_back(argument.isGenerator()
                               ? c10::IValue()
                               : map_tensors(argument, [](const at::Tensor& tensor) {
                                   if (is_on_device(tensor))
                                     return like_on(tensor,
                                                    new_tensor({0}, {1}, at::kByte).storage());
                                   at::Tensor copy = tensor.clone();
                                   if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
                                     copy.unsafeGetTensorImpl()->set_wrapped_number(true);
                                   return copy;
                                 }));
      const int parameter = static_cast<int>(arguments_.size()) - 1;
      const bool fills =
          op.copies || op.name == "aten::zero_" || op.name.starts_with("aten::fill_.");
      for_each_tensor(arguments_.back(), [&](const at::Tensor& tensor) {
        if (!is_on_device(tensor)) return;
        operands[models_.size()].read = parameter < op.inputs && !(fills && parameter == 0);
        models_.push_back(tensor);
      });
    }
  }

  // Records the result shapes of one run. Returns false if later runs cannot be deferred.
  bool learn(std::span<const at::Tensor> hosts, const c10::Stack& results) {
    for (int i = 0; i < argument_operands; ++i) {
      if (hosts[i].is_conj() != models_[i].is_conj()) return false;
      if (hosts[i].sizes() == operands[i].sizes && hosts[i].strides() == operands[i].strides)
        continue;
      // Eager warns about resizing a tensor that has elements, which it must do at the call.
      if (extent_of(operands[i]) > 0) return false;
      operands[i].sizes = hosts[i].sizes().vec();
      operands[i].strides = hosts[i].strides().vec();
      operands[i].written = true;
      resized.push_back(i);
    }
    returns.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (op.returned[i] >= 0) continue;
      returns[i].list = results[i].isList();
      for (const c10::IValue& item :
           returns[i].list ? results[i].toListRef() : c10::ArrayRef(results[i])) {
        const at::Tensor result = item.isTensor() ? item.toTensor() : at::Tensor();
        returns[i].operands.push_back(result.defined() ? static_cast<int>(operands.size()) : -1);
        if (!result.defined()) continue;
        if (result.key_set().has_any(kNotPlain) || !result.is_non_overlapping_and_dense() ||
            std::ranges::any_of(hosts,
                                [&](const at::Tensor& host) { return host.is_alias_of(result); })) {
          return false;
        }
        add_result(result.sizes().vec(), result.strides().vec(), result.scalar_type());
      }
    }
    finish();
    for (int64_t extent : extents) work += kWorkPerElement * extent;
    return true;
  }

  void lower(std::span<const ir::Place>, std::span<const ir::Int>, int64_t) const override {
    ir::fail("an ATen call is not lowered");
  }

  void call(const runtime::CallArguments& call) const override {
    const PlainDispatch plain;
    const std::vector<at::Tensor> hosts = host_operands(*this, call);
    for (size_t i = 0; i < models_.size(); ++i) copy_flags(hosts[i], models_[i]);
    c10::Stack stack = on_host(arguments_, hosts);
    for (size_t i = 0; i < stack.size(); ++i) set_numbers(stack[i], args[i], call.scalars);
    const c10::Stack results = call_on_host(op, std::move(stack), call.scalars + seed_scalar);
    for (int i = 0; i < argument_operands; ++i) {
      TORCH_CHECK(
          hosts[i].sizes() == operands[i].sizes && hosts[i].storage().data() == call.buffers[i],
          "tarry: ", op.name, " resized an argument, which it did not do before");
    }
    auto next = hosts.begin() + argument_operands;
    for (size_t i = 0; i < results.size(); ++i) {
      if (op.returned[i] >= 0) continue;
      for_each_tensor(results[i], [&](const at::Tensor& result) {
        TORCH_CHECK(next != hosts.end() && next->sizes() == result.sizes() &&
                        next->dtype() == result.dtype(),
                    "tarry: ", op.name, " returned a tensor of sizes ", result.sizes(),
                    ", unlike before on arguments of these sizes");
        (next++)->copy_(result);
      });
    }
  }

 private:
  static constexpr c10::DispatchKeySet kNotPlain{
      c10::DispatchKey::Conjugate, c10::DispatchKey::Negative,  c10::DispatchKey::Sparse,
      c10::DispatchKey::SparseCsr, c10::DispatchKey::Quantized, c10::DispatchKey::NestedTensor,
      c10::DispatchKey::MkldnnCPU};

  c10::Stack arguments_;
  std::vector<at::Tensor> models_;
};

// Updates `tensor` after a kernel has resized `host`, moved its storage, or set its conjugate bit.
void write_back(const at::Tensor& tensor, const at::Tensor& host) {
  const auto address = [&] {
    runtime::Buffer& buffer = buffer_of(tensor.storage());
    return buffer.device.map(buffer, runtime::MapMode::Write);
  };
  tensor._set_conj(host.is_conj());
  if (host.storage().data() != address()) {
    const auto bytes = static_cast<int64_t>(host.storage().nbytes());
    const at::Tensor moved = upload(tensor_on(host.storage(), at::kByte, {bytes}, {1}, 0));
    tensor.storage().set_data_ptr_noswap(std::move(moved.storage().mutable_data_ptr()));
    tensor.storage().set_nbytes(bytes);
    host.storage().set_data_ptr_noswap({address(), c10::kCPU});
  }
  if (host.sizes() != tensor.sizes() || host.strides() != tensor.strides()) {
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(),
                                                        host.storage_offset());
  }
}

}  // namespace

std::vector<at::Tensor> host_operands(const OpSignature& signature,
                                      const runtime::CallArguments& call) {
  if (at::get_num_threads() != call.threads) at::set_num_threads(call.threads);
  // Operands in one buffer share a storage, as kernels look at that to find overlaps.
  std::map<char*, c10::Storage> storages;
  std::vector<at::Tensor> hosts;
  for (size_t i = 0; i < signature.operands.size(); ++i) {
    const OperandType& operand = signature.operands[i];
    const c10::ScalarType dtype = signature.dtypes[i];
    const size_t bytes = (call.offsets[i] + signature.extents[i]) * c10::elementSize(dtype);
    const c10::Storage& storage =
        storages.try_emplace(call.buffers[i], borrow(call.buffers[i], 0)).first->second;
    storage.set_nbytes(std::max(bytes, storage.nbytes()));
    hosts.emplace_back(tensor_on(storage, dtype, operand.sizes, operand.strides, call.offsets[i]));
  }
  return hosts;
}

SignaturePtr infer_shapes(const Op& op, const Invocation& invocation, Arguments arguments) {
  int64_t elements = 0;
  bool reals = false, indices = false;
  for (const at::Tensor* tensor : invocation.tensors) {
    elements += std::max(tensor->numel(), extent_of(type_of(*tensor)));
    (c10::isIntegralType(tensor->scalar_type(), false) ? indices : reals) = true;
  }
  // Zeros may be invalid as indices, such as pivots, and some kernels do not check them.
  if (elements > kMostDryRunElements || (reals && indices && elements > 0)) return nullptr;
  const PlainDispatch plain;
  std::vector<at::Tensor> hosts;
  for (const at::Tensor* tensor : invocation.tensors) {
    const at::Tensor zeros =
        at::zeros({extent_of(type_of(*tensor)) * tensor->element_size()}, at::kByte);
    hosts.emplace_back(
        tensor_on(zeros.storage(), tensor->scalar_type(), tensor->sizes(), tensor->strides(), 0));
    copy_flags(hosts.back(), *tensor);
  }
  c10::Stack results;
  try {
    results = call_on_host(op, on_host(arguments, hosts), std::array<int64_t, 2>().data());
  } catch (const std::exception&) {
    return nullptr;
  }
  auto call = std::make_shared<AtenCall>(op, invocation, arguments);
  return call->learn(hosts, results) ? call : nullptr;
}

c10::Stack run_now(const Op& op, const Invocation& invocation, Arguments arguments,
                   SignaturePtr* signature) {
  const PlainDispatch plain;
  const auto call =
      signature != nullptr ? std::make_shared<AtenCall>(op, invocation, arguments) : nullptr;
  std::vector<runtime::HostAccess> accesses;
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (!is_on_device(tensor)) return;
      check_within_storage(tensor);
      accesses.push_back({&buffer_of(tensor.storage()), op.parameters[i].written});
    });
  }
  const std::vector<const at::Tensor*>& tensors = invocation.tensors;
  const int64_t* stream = std::to_address(invocation.scalars.end() - (op.seeded ? 2 : 0));
  ++stats().host_reads;
  using Kind = runtime::Cause::Kind;
  runtime::acquire(accesses,
                   {(op.name + ", which has to run at once").c_str(), Kind::OpNeedsValues});
  const char* const declined = invocation.declined ? invocation.declined->c_str() : "";
  const runtime::Timed timed(runtime::Activity::Call,
                             {op.name.c_str(), Kind::OpNeedsValues, declined},
                             runtime::listener().wants_times() ? host().caller() : nullptr);

  std::map<runtime::Buffer*, c10::Storage> storages;
  std::vector<at::Tensor> hosts;
  for (size_t i = 0; i < tensors.size(); ++i) {
    runtime::Buffer* buffer = accesses[i].buffer;
    const auto [storage, is_new] =
        storages.try_emplace(buffer, borrow(accesses[i].data, buffer->bytes));
    // Kernels refuse to resize an `out` that is also an input, which they tell by identity.
    size_t first = is_new ? i : 0;
    while (!tensors[first]->is_same(*tensors[i])) ++first;
    hosts.push_back(first < i ? hosts[first] : like_on(*tensors[i], storage->second));
  }
  c10::Stack results = call_on_host(op, on_host(arguments, hosts), stream);
  if (call && call->learn(hosts, results)) *signature = call;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (accesses[i].writes) write_back(*tensors[i], hosts[i]);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = op.returned[i] >= 0
                     ? arguments[op.returned[i]]
                     : map_tensors(results[i], [&](const at::Tensor& result) {
                         const auto base = std::ranges::find_if(hosts, [&](const at::Tensor& host) {
                           return result.has_storage() && host.is_alias_of(result);
                         });
                         return base == hosts.end()
                                    ? upload(result)
                                    : like_on(result, tensors[base - hosts.begin()]->storage());
                       });
  }
  return results;
}

}  // namespace tarry::aten
