#include "torch/dispatch/decompositions.h"

#include <ATen/TracerMode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable_backward.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/linear.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <span>

namespace tarry::aten {
namespace {

using at::Tensor;
using c10::DispatchKey;
using Bias = const std::optional<Tensor>&;
using Arguments = std::span<const c10::IValue>;

Tensor biased(const Tensor& gates, Bias bias) {
  return bias && bias->defined() ? gates.add(*bias) : gates;
}

// The last result of a fused cell is a workspace, which only its own gradient reads.
std::tuple<Tensor, Tensor, Tensor> fused_lstm_cell(const Tensor& input_gates,
                                                   const Tensor& hidden_gates, const Tensor& state,
                                                   Bias input_bias, Bias hidden_bias) {
  const auto gates =
      biased(input_gates, input_bias).add(biased(hidden_gates, hidden_bias)).chunk(4, 1);
  const Tensor cell = gates[1].sigmoid().mul(state).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(cell.tanh()), cell, Tensor()};
}

std::tuple<Tensor, Tensor> fused_gru_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                          const Tensor& state, Bias input_bias, Bias hidden_bias) {
  const auto x = biased(input_gates, input_bias).chunk(3, 1),
             h = biased(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = x[0].add(h[0]).sigmoid(), update = x[1].add(h[1]).sigmoid(),
               candidate = x[2].add(reset.mul(h[2])).tanh();
  return {state.sub(candidate).mul(update).add(candidate), Tensor()};
}

std::tuple<Tensor, Tensor> lstm_cell(const Tensor& input, at::TensorList state,
                                     const Tensor& input_weight, const Tensor& hidden_weight,
                                     Bias input_bias, Bias hidden_bias) {
  TORCH_CHECK(state.size() == 2, "lstm_cell expects two hidden states");
  const auto [hidden, cell, _] =
      fused_lstm_cell(at::linear(input, input_weight, input_bias),
                      at::linear(state[0], hidden_weight, hidden_bias), state[1], {}, {});
  return {hidden, cell};
}

Tensor gru_cell(const Tensor& input, const Tensor& state, const Tensor& input_weight,
                const Tensor& hidden_weight, Bias input_bias, Bias hidden_bias) {
  return std::get<0>(fused_gru_cell(at::linear(input, input_weight, input_bias),
                                    at::linear(state, hidden_weight, hidden_bias), state, {}, {}));
}

// Recovers the scaled dropout mask, which the fused op does not save. It shows in the op's gradient
// of the values, when all scores are equal and the output's gradient is the identity matrix.
Tensor dropout_factors(const Tensor& weights, double dropout, const Tensor& seed,
                       const Tensor& offset) {
  const at::NoGradGuard no_grad;
  const int64_t batch = weights.size(0), heads = weights.size(1), queries = weights.size(2),
                keys = weights.size(3);
  const Tensor identity = at::eye(queries, weights.options()).expand({batch, heads, -1, -1}),
               zeros = weights.new_zeros({batch, heads, keys, queries}),
               output = weights.new_zeros(identity.sizes());
  const Tensor kept = std::get<2>(at::_scaled_dot_product_fused_attention_overrideable_backward(
      identity, output, zeros, zeros, {}, {true, true, true, false}, output, output.select(3, 0),
      {}, {}, 0, 0, dropout, false, seed, offset));
  return kept.mT().ne(0).to(weights.dtype()).mul(dropout < 1 ? 1 / (1 - dropout) : 0);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> attention_backward(
    const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& bias, std::array<bool, 4>, const Tensor&, const Tensor&, const Tensor&,
    const Tensor&, int64_t, int64_t, double dropout, bool causal, const Tensor& seed,
    const Tensor& offset, std::optional<double> scale) {
  if (!grad.defined()) return {};
  const at::ScalarType wide = c10::promoteTypes(query.scalar_type(), at::kFloat);
  const int64_t group = query.size(1) / key.size(1);
  const auto spread = [&](const Tensor& x) { return x.to(wide).repeat_interleave(group, 1); };
  // The results have the fused op's strides, on which a captured graph's views may rely.
  const auto finish = [&](const Tensor& x) {
    return x.to(query.dtype()).transpose(1, 2).contiguous().transpose(1, 2);
  };
  const auto gather = [&](const Tensor& x) { return finish(x.unflatten(1, {-1, group}).sum(2)); };
  const double factor = scale.value_or(1 / std::sqrt(query.size(3)));
  const Tensor g = grad.to(wide), q = query.to(wide), k = spread(key), v = spread(value);
  Tensor scores = biased(q.matmul(k.mT()).mul(factor), bias);
  if (causal) {
    const Tensor future = q.new_ones({q.size(2), k.size(2)}, at::kBool).triu(1);
    scores = scores.masked_fill(future, -INFINITY);
  }
  const Tensor weights = at::_safe_softmax(scores, 3),
               kept = dropout > 0 ? weights.mul(dropout_factors(weights, dropout, seed, offset))
                                  : weights,
               product = g.matmul(v.mT()).mul(kept),
               of_scores = product.sub(weights.mul(product.sum(3, true))).mul(factor);
  return {finish(of_scores.matmul(k)), gather(of_scores.mT().matmul(q)),
          gather(kept.mT().matmul(g)), Tensor()};
}

std::tuple<Tensor, Tensor, Tensor> cpu_attention_backward(const Tensor& grad, const Tensor& query,
                                                          const Tensor& key, const Tensor& value,
                                                          const Tensor&, const Tensor&, double,
                                                          bool causal, Bias bias,
                                                          std::optional<double> scale) {
  const auto [of_query, of_key, of_value, _] =
      attention_backward(grad, query, key, value, bias.value_or(Tensor()), {}, {}, {}, {}, {}, 0, 0,
                         0, causal, {}, {}, scale);
  return {of_query, of_key, of_value};
}

bool is_subclass(const Tensor& tensor) { return tensor.key_set().has(DispatchKey::Python); }

bool needs_rules(Arguments arguments) {
  return std::ranges::any_of(arguments, [](const c10::IValue& x) {
    return x.isTensor() && (is_subclass(x.toTensor()) || is_transformed(x.toTensor()));
  });
}

// The tracer records what a cell calls, and a saved trace may be loaded where Tarry is not.
bool is_traced(Arguments) { return at::tracer::impl::is_dispatch_enabled(); }

// A backward pass runs with gradients on only if it is to be differentiated in turn.
bool is_differentiated(Arguments) { return at::GradMode::is_enabled(); }

// Attention in float64 is fused only when it is large, which must not cost it its second
// derivative.
bool is_differentiated_in_float64(Arguments arguments) {
  return is_differentiated(arguments) && arguments[1].toTensor().scalar_type() == at::kDouble;
}

struct Decomposer : c10::OperatorKernel {
  Decomposer(bool (*applies)(Arguments), c10::KernelFunction decomposition, DispatchKey otherwise)
      : applies(applies), decomposition(std::move(decomposition)), otherwise(otherwise) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  c10::Stack* stack) const {
    if (applies(Arguments(*stack).last(op.schema().arguments().size()))) {
      decomposition.callBoxed(op, keys, stack);
    } else {
      op.callBoxedForDispatchKey(otherwise, *stack);
    }
  }

  bool (*applies)(Arguments);
  c10::KernelFunction decomposition;
  DispatchKey otherwise;  // under which PyTorch's own kernel is registered
};

}  // namespace

bool is_transformed(const Tensor& tensor) {
  return c10::impl::tls_is_dispatch_key_included(DispatchKey::FuncTorchDynamicLayerFrontMode) ||
         c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)
             .has_value() ||
         (tensor.defined() && tensor._fw_grad(0).defined());
}

void register_decompositions() {
  auto& library = *new torch::Library(torch::Library::IMPL, "aten",
                                      DispatchKey::AutogradPrivateUse1, __FILE__, __LINE__);
  const auto add = [&](const char* name, bool (*applies)(Arguments), auto* decomposition,
                       DispatchKey otherwise) {
    library.impl(name,
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Decomposer>(
                     applies, c10::KernelFunction::makeFromUnboxedRuntimeFunction(decomposition),
                     otherwise)));
  };
  add("lstm_cell", is_traced, lstm_cell, DispatchKey::CompositeImplicitAutograd);
  add("gru_cell", is_traced, gru_cell, DispatchKey::CompositeImplicitAutograd);
  add("_thnn_fused_lstm_cell", needs_rules, fused_lstm_cell, DispatchKey::Autograd);
  add("_thnn_fused_gru_cell", needs_rules, fused_gru_cell, DispatchKey::Autograd);
  add("_scaled_dot_product_fused_attention_overrideable_backward", is_differentiated,
      attention_backward, DispatchKey::Autograd);
  add("_scaled_dot_product_flash_attention_for_cpu_backward", is_differentiated_in_float64,
      cpu_attention_backward, DispatchKey::Autograd);
}

}  // namespace tarry::aten
