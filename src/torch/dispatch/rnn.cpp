#include "torch/dispatch/rnn.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>

#include "support/settings.h"
#include "torch/dispatch/overrides.h"
#include "torch/dispatch/packed_sequence.h"

namespace tarry::aten {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using torch::autograd::AutogradContext;

c10::OperatorHandle find_op(const std::string& name, const char* overload = "") {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload);
}

std::optional<Tensor> if_defined(const Tensor& x) {
  return x.defined() ? std::optional(x) : std::nullopt;
}

// All about a layer but its differentiable *operands*: its input, the parts of its state, and its
// weights. The tensors are undefined unless the input is packed; see ops/rnn_layer.cpp.
struct Layer {
  size_t state_parts() const { return cell == "lstm" ? 2 : 1; }
  at::TensorList state(at::TensorList operands) const { return operands.slice(1, state_parts()); }
  at::TensorList weights(at::TensorList operands) const {
    return operands.slice(1 + state_parts());
  }

  // The arguments that both ops start with.
  c10::Stack arguments(at::TensorList operands) const {
    return {cell,       operands[0],      state(operands),      weights(operands),
            has_biases, if_defined(rows), if_defined(positions)};
  }

  // Gives the output and the last state, and then what is saved for the backward pass.
  Tensors run(at::TensorList operands, bool save) const {
    static const c10::OperatorHandle op = find_op("tarry::rnn_layer");
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    c10::Stack stack = arguments(operands);
    stack.emplace_back(save);
    op.callBoxed(stack);
    return stack[0].toTensorVector();
  }

  Tensors run_backward(at::TensorList operands, at::TensorList saved, const Tensors& grads,
                       const c10::List<bool>& wanted) const {
    static const c10::OperatorHandle op = find_op("tarry::rnn_layer_backward");
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    c10::List<std::optional<Tensor>> given;
    for (const Tensor& grad : grads) given.push_back(if_defined(grad));
    c10::Stack stack = arguments(operands);
    stack.insert(stack.end(), {saved, given, wanted});
    op.callBoxed(stack);
    return stack[0].toTensorVector();
  }

  c10::Stack run_unrolled(at::TensorList operands) const {
    const bool packed = batch_sizes.defined(), bidirectional = operands[1].size(0) == 2;
    c10::Stack stack = {operands[0]};
    if (packed) stack.emplace_back(batch_sizes);
    stack.push_back(state_parts() > 1 ? c10::IValue(state(operands)) : c10::IValue(operands[1]));
    // One layer, no dropout, and steps first.
    stack.insert(stack.end(), {weights(operands), has_biases, 1, 0.0, false, bidirectional});
    if (!packed) stack.emplace_back(false);
    find_op("aten::" + cell, packed ? "data" : "input")
        .callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
    return stack;
  }

  // The backward op has no derivative, and no rules for transforms. This runs the layer again, with
  // ops that have.
  Tensors run_unrolled_backward(Tensors operands, const Tensors& grads,
                                const c10::List<bool>& wanted) const {
    const bool create_graph = at::GradMode::is_enabled();
    const at::AutoGradMode with_gradients(true);
    Tensors inputs, outputs, given;
    // One operand may depend on another, and aliases keep that out of the partial derivatives.
    for (size_t i = 0; i < operands.size(); ++i) {
      if (wanted[i]) inputs.push_back(operands[i] = operands[i].alias());
    }
    const c10::Stack results = run_unrolled(operands);
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined() || !results[i].toTensor().requires_grad()) continue;
      outputs.push_back(results[i].toTensor());
      given.push_back(grads[i]);
    }
    if (outputs.empty()) return Tensors(inputs.size());
    return torch::autograd::grad(outputs, inputs, given, std::nullopt, create_graph,
                                 /*allow_unused=*/true);
  }

  std::string cell;
  bool has_biases;
  Tensor batch_sizes = {}, rows = {}, positions = {};
};

struct RnnLayer : torch::autograd::Function<RnnLayer> {
  static Tensors forward(AutogradContext* context, at::TensorList operands, const Layer& layer) {
    Tensors results = layer.run(operands, true), saved = {layer.rows, layer.positions};
    const size_t outputs = 1 + layer.state_parts();
    saved.insert(saved.end(), operands.begin(), operands.end());
    saved.insert(saved.end(), results.begin() + outputs, results.end());
    context->save_for_backward(std::move(saved));
    // The batch sizes go here, since a hook on saved tensors may move those to the device.
    context->saved_data = {{"cell", layer.cell},
                           {"has_biases", layer.has_biases},
                           {"batch_sizes", if_defined(layer.batch_sizes)},
                           {"operands", std::ssize(operands)}};
    context->set_materialize_grads(false);
    results.resize(outputs);
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& grads) {
    const Tensors all = context->get_saved_variables();
    const Layer layer{
        context->saved_data["cell"].toStringRef(), context->saved_data["has_biases"].toBool(),
        context->saved_data["batch_sizes"].toOptional<Tensor>().value_or(Tensor()), all[0], all[1]};
    const size_t count = context->saved_data["operands"].toInt();
    const auto operands = at::TensorList(all).slice(2, count),
               saved = at::TensorList(all).slice(2 + count);
    Tensors results(count + 1);  // the last is for the Layer
    if (std::ranges::none_of(grads, &Tensor::defined)) return results;
    c10::List<bool> wanted;
    for (size_t i = 0; i < count; ++i) wanted.push_back(context->needs_input_grad(i));
    // After a single step, an LSTM's cell state does not depend on its projection.
    const bool uses_all_weights = grads[0].defined() || grads[1].defined() ||
                                  (layer.rows.defined() ? layer.rows : operands[0]).size(0) > 1;
    const bool fused =
        uses_all_weights && !at::GradMode::is_enabled() &&
        std::ranges::all_of(grads, [](const auto& x) { return !x.defined() || is_ordinary(x); });
    const Tensors found = fused ? layer.run_backward(operands, saved, grads, wanted)
                                : layer.run_unrolled_backward(operands.vec(), grads, wanted);
    for (size_t i = 0, next = 0; i < count; ++i) {
      if (wanted[i]) results[i] = found[next++];
    }
    return results;
  }
};

// The arguments of `lstm`, `gru`, `rnn_tanh` or `rnn_relu`, in either of their overloads.
struct Network {
  Network(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
    const bool packed = op.schema().overload_name() == "data";
    input = arguments[0].toTensor();
    const auto rest = arguments.slice(packed ? 2 : 1);
    state = rest[0].isTensor() ? Tensors{rest[0].toTensor()} : rest[0].toTensorVector();
    weights = rest[1].toTensorVector();
    layer = {op.schema().name().substr(std::strlen("aten::")), rest[2].toBool(),
             packed ? arguments[1].toTensor() : Tensor()};
    layers = rest[3].toInt();
    dropout = rest[5].toBool() ? rest[4].toDouble() : 0;
    directions = rest[6].toBool() ? 2 : 1;
    batch_first = !packed && rest[7].toBool();
  }

  // float64 has no matmul in the IR.
  bool has_ordinary_tensors() const {
    const auto fits = [&](const Tensor& x) {
      return is_ordinary(x) && x.numel() > 0 && x.options().type_equal(input.options()) &&
             x.device() == input.device();
    };
    return fits(input) && input.is_floating_point() &&
           (input.element_size() == 2 || input.element_size() == 4) &&
           std::ranges::all_of(state, fits) && std::ranges::all_of(weights, fits);
  }

  bool has_valid_sizes(int64_t batch) const {
    const auto fits = [&](const Tensor& x) {
      return x.dim() == 3 && x.size(0) / directions == layers && x.size(0) % directions == 0 &&
             x.size(1) == batch;
    };
    if (state.size() != layer.state_parts() || !std::ranges::all_of(state, fits)) return false;
    const int64_t width = state[0].size(2), hidden = state.back().size(2),
                  gates = hidden * (layer.cell == "lstm"  ? 4
                                    : layer.cell == "gru" ? 3
                                                          : 1);
    std::vector<at::DimVector> sizes;
    for (int64_t i = 0; i < layers * directions; ++i) {
      sizes.push_back({gates, i < directions ? input.size(-1) : directions * width});
      sizes.push_back({gates, width});
      if (layer.has_biases) sizes.insert(sizes.end(), 2, at::DimVector{gates});
      if (width != hidden) sizes.push_back({width, hidden});
    }
    return std::ranges::equal(weights, sizes, [](const Tensor& x, const at::DimVector& wanted) {
      return x.sizes().equals(wanted);
    });
  }

  // Gives the output and the last state.
  Tensors run() const {
    const size_t each = weights.size() / layers;
    Tensors results = {batch_first ? input.transpose(0, 1) : input};
    std::vector<Tensors> last(state.size());
    for (int64_t i = 0; i < layers; ++i) {
      Tensors operands = {i > 0 && dropout != 0 ? at::dropout(results[0], dropout, true)
                                                : results[0]};
      for (const Tensor& part : state)
        operands.push_back(part.narrow(0, i * directions, directions));
      operands.insert(operands.end(), weights.begin() + i * each, weights.begin() + (i + 1) * each);
      results = at::GradMode::is_enabled() && std::ranges::any_of(operands, &Tensor::requires_grad)
                    ? RnnLayer::apply(at::TensorList(operands), layer)
                    : layer.run(operands, false);
      for (size_t part = 0; part < last.size(); ++part) last[part].push_back(results[1 + part]);
    }
    if (batch_first) results[0].transpose_(0, 1);
    for (size_t part = 0; part < last.size(); ++part) results[1 + part] = at::cat(last[part]);
    return results;
  }

  Layer layer = {};
  Tensor input;
  Tensors state, weights;
  int64_t layers, directions;
  double dropout;
  bool batch_first;
};

bool run_network(const c10::OperatorHandle& op, c10::Stack& stack) {
  const size_t count = op.schema().arguments().size();
  Network network(op, torch::jit::last(stack, count));
  const Tensor& input = network.input;
  // The `check` mode needs ops that the CPU has.
  if (settings().mode.number() == kCheck || !network.has_ordinary_tensors()) return false;
  if (op.schema().overload_name() == "data") {
    const auto packing = Packing::of_batch_sizes(network.layer.batch_sizes);
    if (!packing || input.dim() != 2 || input.size(0) != packing->rows() ||
        !network.has_valid_sizes(packing->batch())) {
      return false;
    }
    network.layer.rows = packing->row_numbers(input.device());
    network.layer.positions = packing->positions(packing->batch(), 1, input.device());
  } else if (input.dim() != 3 ||
             !network.has_valid_sizes(input.size(network.batch_first ? 0 : 1))) {
    return false;
  }
  const Tensors results = network.run();
  torch::jit::drop(stack, count);
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
}

}  // namespace

void register_rnn(torch::Library& own) {
  const std::string layer =
      "str cell, Tensor input, Tensor[] state, Tensor[] weights, bool has_biases, Tensor? rows, "
      "Tensor? positions";
  own.def(("rnn_layer(" + layer + ", bool save) -> Tensor[]").c_str());
  own.def(("rnn_layer_backward(" + layer +
           ", Tensor[] saved, Tensor?[] grads, bool[] wanted) -> Tensor[]")
              .c_str());
  for (const std::string cell : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
    for (const char* overload : {".input", ".data"}) {
      override_composite((cell + overload).c_str(), c10::DispatchKey::CompositeImplicitAutograd,
                         run_network);
    }
  }
}

}  // namespace tarry::aten
