#include "torch/signature/op.h"

#include <algorithm>
#include <set>

#include "support/stats.h"

namespace tarry::aten {
namespace {

using Names = std::set<std::string, std::less<>>;

// Writes that the schemas do not declare.
const Names kUpdatesStatistics = {"aten::native_batch_norm", "aten::batch_norm_update_stats"};
// Their results' sizes depend on values, though they lack the tag that says so.
const Names kValueDependent = {"aten::_histogramdd_bin_edges", "aten::_pack_padded_sequence",
                               "aten::_nested_tensor_from_mask", "aten::_rowwise_prune"};
// As on CUDA, some of their tensors may be on the CPU.
const Names kTakesHostTensors = {"aten::_ctc_loss", "aten::_ctc_loss_backward", "aten::bernoulli_"};

bool holds(const c10::TypePtr& type, c10::TypeKind kind) {
  return type->kind() == kind ||
         std::ranges::any_of(type->containedTypes(),
                             [&](const c10::TypePtr& inner) { return holds(inner, kind); });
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
    sized_by_scalars = sized_by_scalars && (!tensor || argument.is_out());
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

}  // namespace tarry::aten
