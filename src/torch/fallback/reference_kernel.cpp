#include "torch/fallback/reference_kernel.h"

#include <map>

#include "torch/device/host_tensor.h"
#include "torch/fallback/aten_call.h"
#include "torch/fallback/cpu_kernel.h"

namespace tarry::aten {
namespace {

using Kind = ops::Arg::Kind;

// For ops whose own CPU kernel is missing, or has private results.
struct Substitute {
  size_t results;  // how many of the first ones are comparable
  const char* name = nullptr;
  std::vector<int> arguments = {};
};

const std::map<std::string, Substitute> kSubstitutes = {
    {"aten::_scaled_dot_product_fused_attention_overrideable",
     {1, "aten::_scaled_dot_product_flash_attention_for_cpu", {0, 1, 2, 4, 5, 3, 7}}},
    {"aten::_scaled_dot_product_fused_attention_overrideable_backward",
     {3,
      "aten::_scaled_dot_product_flash_attention_for_cpu_backward",
      {0, 1, 2, 3, 6, 7, 12, 13, 4, 16}}},
    {"aten::_scaled_dot_product_flash_attention_for_cpu", {1}},
    {"aten::_embedding_bag", {1}},
    {"aten::_embedding_bag_forward_only", {1}},
};

// Undoes what `Invocation::describe` did to the arguments.
struct Rebuilder {
  c10::IValue operator()(const ops::Arg& arg, c10::TypePtr type) const {
    const bool optional = type->kind() == c10::TypeKind::OptionalType;
    if (optional) type = type->containedType(0);
    switch (arg.kind) {
      case Kind::None: return optional ? c10::IValue() : c10::IValue(at::Tensor());
      case Kind::Tensor: return hosts[arg.index];
      case Kind::Number: return number_of(arg, scalars);
      case Kind::Integer: return signature.numbers[arg.index];
      case Kind::Flag: return arg.index != 0;
      case Kind::Text: return arg.text;
      case Kind::List: {
        c10::impl::GenericList list(type->containedType(0));
        for (const ops::Arg& item : arg.items)
          list.push_back((*this)(item, type->containedType(0)));
        return list;
      }
      default: return c10::Device(c10::kCPU);
    }
  }

  const OpSignature& signature;
  const std::vector<at::Tensor>& hosts;
  const int64_t* scalars;
};

}  // namespace

void call_reference_kernel(const OpSignature& signature, const runtime::CallArguments& call) {
  if (signature.has_complex) throw runtime::NoReference();  // the checker compares only reals
  const PlainDispatch plain;
  const Op& op = signature.op;
  const std::vector<at::Tensor> hosts = host_operands(signature, call);
  c10::Stack stack;
  bool random = op.seeded;
  for (const c10::Argument& parameter : op.handle.schema().arguments()) {
    stack.push_back(
        Rebuilder{signature, hosts, call.scalars}(signature.args[stack.size()], parameter.type()));
    if (parameter.name() == "dropout_p") random = stack.back().toDouble() != 0;
  }
  if (random) throw runtime::NoReference();  // the CPU draws other numbers
  const auto listed = kSubstitutes.find(op.name);
  const Substitute substitute =
      listed != kSubstitutes.end() ? listed->second : Substitute{op.returned.size()};
  try {
    if (substitute.name == nullptr) {
      call_cpu_kernel(op, stack);
    } else {
      const c10::Stack own = std::exchange(stack, {});
      for (int position : substitute.arguments) stack.push_back(own[position]);
      c10::Dispatcher::singleton().findSchemaOrThrow(substitute.name, "").callBoxed(stack);
    }
  } catch (const c10::NotImplementedError&) {
    throw runtime::NoReference();
  } catch (const c10::Error&) {
    // A kernel that stands in for another need not take all of that one's arguments.
    if (substitute.name != nullptr) throw runtime::NoReference();
    throw;
  }
  for (size_t i = 0; i < substitute.results; ++i) {
    if (op.returned[i] >= 0) continue;
    auto operand = signature.returns[i].operands.begin();
    for_each_tensor(stack[i], [&](const at::Tensor& result) {
      const int target = *operand++;
      if (target >= 0 && hosts[target].sizes() == result.sizes()) hosts[target].copy_(result);
    });
  }
}

}  // namespace tarry::aten
