#include "torch/replay/aten_graph.h"

#include <ATen/ScalarOps.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace tarry::aten {
namespace {

using Argument = AtenGraph::Argument;

void find_last_uses(const Argument& argument, std::vector<bool>& needed, std::vector<int>& last) {
  if (argument.source >= 0 && !needed[argument.source]) {
    needed[argument.source] = true;
    last.push_back(argument.source);
  }
  for (const Argument& item : argument.items) find_last_uses(item, needed, last);
}

c10::IValue value_of(const Argument& argument, const std::vector<c10::IValue>& registers) {
  if (!argument.items.empty()) {
    c10::impl::GenericList list(argument.constant.toList().elementType());
    list.reserve(argument.items.size());
    for (const Argument& item : argument.items) list.push_back(value_of(item, registers));
    return list;
  }
  if (argument.source < 0) return argument.constant;
  const c10::IValue& value = registers[argument.source];
  if (value.isTensor()) return value;
  if (argument.kind == c10::TypeKind::TensorType) return wrap_number(value.toScalar());
  return argument.kind == c10::TypeKind::FloatType ? value.toScalar().toDouble() : value;
}

void call(const AtenGraph::Node& node, c10::Stack& stack) {
  using Level = AtenGraph::Level;
  const c10::DispatchKeySet skipped = node.level == Level::Kernel
                                          ? c10::autograd_dispatch_keyset_with_ADInplaceOrView
                                      : node.level == Level::Views ? c10::autograd_dispatch_keyset
                                                                   : c10::DispatchKeySet();
  const c10::impl::ExcludeDispatchKeyGuard below(skipped | c10::autocast_dispatch_keyset);
  std::optional<c10::AutoGradMode> gradients;
  if (node.level >= Level::NoGrad) gradients.emplace(node.level == Level::Grad);
  node.op.callBoxed(stack);
}

}  // namespace

at::Tensor wrap_number(const c10::Scalar& number) {
  at::Tensor tensor = at::detail::scalar_tensor_static(number, number.type(), at::kCPU);
  tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

AtenGraph::AtenGraph(int registers, std::vector<Node> nodes, std::vector<int> outputs)
    : registers_(registers), nodes_(std::move(nodes)), outputs_(std::move(outputs)) {
  std::vector<bool> needed(registers);
  for (int output : outputs_) needed.at(output) = true;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    for (int& result : node->results) result = result >= 0 && needed.at(result) ? result : -1;
    for (const Argument& argument : node->arguments)
      find_last_uses(argument, needed, node->last_uses);
  }
}

std::vector<at::Tensor> AtenGraph::run(std::span<const at::Tensor> tensors,
                                       std::span<const c10::IValue> numbers) const {
  std::vector<c10::IValue> registers(tensors.begin(), tensors.end());
  registers.insert(registers.end(), numbers.begin(), numbers.end());
  registers.resize(registers_);
  c10::Stack stack;
  for (const Node& node : nodes_) {
    for (const Argument& argument : node.arguments) stack.push_back(value_of(argument, registers));
    for (int source : node.last_uses) registers[source] = c10::IValue();
    call(node, stack);
    size_t count = 0;
    const auto store = [&](c10::IValue value) {
      TORCH_CHECK(count < node.results.size(), "tarry: ", node.op.operator_name(),
                  " returns more tensors than it did when torch.compile traced it");
      const int target = node.results[count++];
      if (target >= 0) registers[target] = value.isNone() ? at::Tensor() : std::move(value);
    };
    for (c10::IValue& result : stack) {
      result.isList() ? void(std::ranges::for_each(result.toListRef(), store))
                      : store(std::move(result));
    }
    stack.clear();
  }
  std::vector<at::Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (int output : outputs_) outputs.push_back(registers[output].toTensor());
  return outputs;
}

}  // namespace tarry::aten
