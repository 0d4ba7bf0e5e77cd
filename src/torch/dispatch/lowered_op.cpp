#include "torch/dispatch/lowered_op.h"

#include <c10/core/DefaultDtype.h>

#include <algorithm>

#include "ir/library/quantized_matmul.h"
#include "runtime/exec/device.h"
#include "torch/device/device.h"
#include "torch/fallback/aten_call.h"
#include "torch/fallback/reference_kernel.h"

namespace tarry::aten {
namespace {

using ir::require;

// Leaves room for the axes that lowerings add.
constexpr size_t kMostAxes = 8;

Words hints(const ir::Shape& shape) {
  Words words;
  for (ir::Int size : shape) words.push_back(size.hint());
  return words;
}

class LoweredOp : public OpSignature {
 public:
  LoweredOp(const Op& op, const Invocation& invocation) : OpSignature(op, invocation) {
    require(!has_flags, "a tensor is a conjugate or negative view");
    ir::Builder builder;
    std::vector<ir::Place> places;
    for (OperandType& operand : operands) {
      require(operand.sizes.size() <= kMostAxes, "a tensor has too many axes");
      operand.written = false;
      const ir::NodeId buffer = builder.declare_buffer(
          std::ssize(places), extent_of(operand) * ir::size_of(operand.dtype));
      places.push_back({buffer, operand.dtype,
                        ir::make_window({operand.sizes.begin(), operand.sizes.end()},
                                        {operand.strides.begin(), operand.strides.end()}, 0)});
    }
    const ir::Shape constants(numbers.begin(), numbers.end());
    ops::LoweringContext context{places, constants, 0, seed_scalar, default_float_, features_};
    const ops::Results results = lowering_.lower({args, context});
    for (ir::NodeId buffer : context.written) operands[builder[buffer].slot()].written = true;
    place_results(results);
    for (OperandType& operand : operands) {
      require(!operand.written || !may_overlap_itself(operand),
              "a written tensor may overlap itself");
      operand.read = !operand.written;
    }
    // The arguments' buffers are the first nodes.
    const auto note_read = [&](const ir::Value& x) {
      if (x && x.node < argument_operands) operands[x.node].read = true;
    };
    std::ranges::for_each(results, note_read);
    for (ir::NodeId id = 0; id < builder.size(); ++id) {
      const ir::Node& node = builder[id];
      std::ranges::for_each(node.inputs, note_read);
      has_checks = has_checks || node.op == ir::Op::Check;
      require(features_.supports(node.op), "the device has no kernel for it");
      work += ir::work_of(node);
      if (node.op != ir::kQuantizedMatmul && (node.op != ir::kMatmul || node.shape[0] != 1))
        continue;
      const ir::Value& right = node.inputs[1];
      if (builder[right.node].op != ir::Op::Buffer) continue;
      weight_bytes = ir::numel_hint(right.shape()) * ir::size_of(right.dtype);
    }
    lowered = true;
    finish();
    work += *std::ranges::max_element(extents);
  }

  void lower(std::span<const ir::Place> places, std::span<const ir::Int> numbers,
             int64_t first_scalar) const override {
    ops::LoweringContext context{places,         numbers,  first_scalar, first_scalar + seed_scalar,
                                 default_float_, features_};
    for (int operand : destinations_)
      context.destinations.push_back(operand >= 0 ? places[operand] : ir::Place());
    const ops::Results results = lowering_.lower({args, context});
    for (size_t i = 0; i < results.size(); ++i) {
      const ir::Place& to = context.destinations[i];
      if (results[i])
        ops::write(results.complex ? ops::as_pairs(to, results[i].dtype) : to, results[i]);
    }
  }

  void call(const runtime::CallArguments& arguments) const override {
    call_reference_kernel(*this, arguments);
  }

  // Strides of size-1 axes and empty tensors vary by kernel and show in views, so match eager's.
  void ask_kernel_about_idle_strides(const Invocation& invocation, Arguments arguments) {
    const auto results = std::span(operands).subspan(argument_operands);
    if (!strides_in_doubt_ && std::ranges::find(results, 0, extent_of) == results.end()) return;
    const SignaturePtr eager = infer_shapes(op, invocation, arguments);
    if (!eager || eager->operands.size() != operands.size()) return;
    for (size_t i = argument_operands; i < operands.size(); ++i) {
      OperandType& own = operands[i];
      for (size_t axis = 0; axis < own.sizes.size() && own.sizes == eager->operands[i].sizes;
           ++axis) {
        if (extents[i] == 0 || own.sizes[axis] == 1)
          own.strides[axis] = eager->operands[i].strides[axis];
      }
    }
  }

 private:
  void place_results(const ops::Results& results) {
    returns.resize(op.returned.size());
    const bool list = returns.size() == 1 &&
                      op.handle.schema().returns()[0].type()->kind() == c10::TypeKind::ListType;
    ir::ensure(list || results.size() == returns.size(),
               "a lowering gives the wrong number of results");
    if (list) returns[0].list = true;
    for (size_t i = 0; i < results.size(); ++i) {
      const int parameter = list ? -1 : op.returned[i];
      ir::Value result = results[i];
      const auto dtype = result ? scalar_type_of(result.dtype, results.complex) : at::kByte;
      if (results.complex)
        result = ir::squeeze(ir::slice(result, result.rank() - 1, 0, 1), result.rank() - 1);
      destinations_.push_back(parameter >= 0 ? write_to(parameter, result, dtype)
                                             : add(result, dtype));
      returns[list ? 0 : i].operands.push_back(destinations_.back());
    }
  }

  Words strides_for(const ir::Value& result, const Words& sizes) {
    require(sizes.size() <= kMostAxes, "a result has too many axes");
    const auto outs = static_cast<int>(op.parameters.size()) - op.inputs;
    const std::span inputs(operands.data(), argument_operands - outs);
    switch (op.lowering->traits.layout) {
      case ops::Layout::Elementwise: {
        // For axes of size 1, it matters whether the kernel has a scalar among its tensors.
        std::vector<OperandType> with_scalar(inputs.begin(), inputs.end());
        with_scalar.emplace_back();
        Words strides = elementwise_strides(sizes, inputs);
        strides_in_doubt_ = strides_in_doubt_ || strides != elementwise_strides(sizes, with_scalar);
        return strides;
      }
      case ops::Layout::MemoryFormat: return memory_format_strides(sizes, inputs);
      case ops::Layout::SharedFormat:
        for (const OperandType& input : inputs) {
          if (memory_format_strides(sizes, {&input, 1}) == contiguous_strides(sizes))
            return contiguous_strides(sizes);
        }
        return memory_format_strides(sizes, inputs);
      case ops::Layout::AsComputed: {
        // A gather has no layout of its own, so follow those of its source and its indices.
        const ir::Node& node = ir::Builder::current()[result.node];
        std::vector<OperandType> models;
        for (const ir::Value& x : node.op == ir::Op::Gather ? node.inputs : std::vector{result}) {
          const Words strides = hints(x.window.strides);
          models.push_back({x.dtype, sizes, {strides.end() - result.rank(), strides.end()}});
        }
        return elementwise_strides(sizes, models);
      }
      default: return contiguous_strides(sizes);
    }
  }

  int add(const ir::Value& result, c10::ScalarType dtype) {
    if (!result) return -1;
    const Words sizes = hints(result.shape());
    add_result(sizes, strides_for(result, sizes), dtype);
    return static_cast<int>(operands.size()) - 1;
  }

  int write_to(int parameter, const ir::Value& result, c10::ScalarType dtype) {
    require(result && args[parameter].kind == ops::Arg::Kind::Tensor);
    const int index = args[parameter].index;
    OperandType& target = operands[index];
    const bool is_out = parameter >= op.inputs;
    require(dtypes[index] == dtype ||
                (!is_out && op.lowering->traits.in_step && target.dtype != ir::DType::Opaque &&
                 c10::canCast(dtype, dtypes[index])),
            "a written tensor has another dtype than the result");
    if (const Words sizes = hints(result.shape()); sizes != target.sizes) {
      require(is_out && extent_of(target) == 0, "a written tensor has other sizes than the result");
      target = {target.dtype, sizes, strides_for(result, sizes)};
      resized.push_back(index);
    }
    target.written = true;
    return index;
  }

  const ops::Lowering& lowering_ =
      has_complex && op.complex_lowering != nullptr ? *op.complex_lowering : *op.lowering;
  ir::DType default_float_ =
      ops::from_scalar_type(static_cast<int>(c10::get_default_dtype_as_scalartype()));
  const ir::Features& features_ = runtime::devices()[0]->features;
  bool strides_in_doubt_ = false;
  std::vector<int> destinations_;  // the operand that each result goes to, or -1
};

}  // namespace

SignaturePtr make_lowered_signature(const Op& op, Invocation& invocation, Arguments arguments) {
  start_hardware();
  try {
    auto signature = std::make_shared<LoweredOp>(op, invocation);
    signature->ask_kernel_about_idle_strides(invocation, arguments);
    return signature;
  } catch (const ir::Declined& declined) {
    const auto& parameters = op.handle.schema().arguments();
    const std::string subject =
        declined.argument < 0 ? "" : "argument '" + parameters.at(declined.argument).name() + "' ";
    invocation.declined = std::make_shared<std::string>(subject + declined.reason);
    return nullptr;
  }
}

}  // namespace tarry::aten
