// nn.LSTMCell and nn.GRUCell as fused ops, which PyTorch asks of every device but the CPU.
#include "torch/ops/cells.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

Values split(X gates, int count, const Shape& state) {
  require(state.size() == 2 && gates.shape() == Shape{state[0], count * state[1]});
  Values parts = split_gates(gates, count);
  for (Value& part : parts) part = widen(part);
  return parts;
}

// Argument `i` plus its bias, rounded as a linear layer's result is. The state is argument 2.
Value biased(const Args& a, int i) {
  const DType dtype = a.dtype(2);
  const Value gates = a.floats(i, dtype);
  return a.has(i + 3) ? cast(widen(gates) + widen(a.floats(i + 3, dtype)), dtype) : gates;
}

Value bias_gradient(X gates, bool wanted) {
  return wanted ? squeeze(cast(sum(widen(gates), {0}), gates.dtype), 0) : Value();
}

// The workspace is the gates before their activations.
Results lstm(const Args& a) {
  const DType dtype = a.dtype(2);
  const Value sums = cast(widen(biased(a, 0)) + widen(biased(a, 1)), dtype);
  const auto gates = LstmGates::activate(split(sums, 4, a.shape(2)));
  const Value cell = gates.next_cell(widen(a.floats(2)));
  return {cast(gates.hidden(cell), dtype), cast(cell, dtype), sums};
}

Results lstm_backward(const Args& a) {
  if (!a.has(0) && !a.has(1)) return Results(3);
  const DType dtype = a.dtype(2);
  const auto given = [&](int i) {
    return a.has(i) ? expand(widen(a.floats(i, dtype)), a.shape(2)) : constant(0, math_type(dtype));
  };
  const auto [of_gates, of_cell] = LstmGates::activate(split(a.floats(4, dtype), 4, a.shape(2)))
                                       .backward(given(2), given(3), given(0), given(1));
  const Value grad = concatenate(of_gates, 1, dtype);
  return {grad, cast(of_cell, dtype), bias_gradient(grad, a.flag(5))};
}

Results gru(const Args& a) {
  const Values x = split(biased(a, 0), 3, a.shape(2)), h = split(biased(a, 1), 3, a.shape(2));
  const Value state = widen(a.floats(2));
  const auto gates = GruGates::activate(x, h);
  return {cast(gates.next_state(state), a.dtype(2)),
          concatenate({gates.reset, gates.update, gates.candidate, state, gates.proposal}, 1,
                      a.dtype(2))};
}

Results gru_backward(const Args& a) {
  const DType dtype = a.dtype(0);
  const Values saved = split(a.floats(1, dtype), 5, a.shape(0));
  const GruGates gates{saved[0], saved[1], saved[2], saved[4]};
  const auto [of_x, of_state] = gates.backward(saved[3], widen(a.floats(0)));
  const Value x = concatenate(of_x, 1, dtype),
              h = concatenate(gates.gradients_of_h(of_x), 1, dtype);
  return {x, h, cast(of_state, dtype), bias_gradient(x, a.flag(2)), bias_gradient(h, a.flag(2))};
}

const Table kTable = {
    {"_thnn_fused_lstm_cell", lstm},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_backward},
    {"_thnn_fused_gru_cell", gru},
    {"_thnn_fused_gru_cell_backward", gru_backward},
};

}  // namespace
}  // namespace tarry::ops
