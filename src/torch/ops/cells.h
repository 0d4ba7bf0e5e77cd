// The formulas of recurrent cells, on [batch, width] arrays that are not of a half type.
#pragma once

#include "torch/ops/elementwise.h"

namespace tarry::ops {

using Values = std::vector<Value>;

// Gates lie side by side along the last axis.
inline Values split_gates(X gates, int count) {
  const Int width = gates.size(-1) / count;
  Values parts(count);
  for (int i = 0; i < count; ++i) parts[i] = slice(gates, gates.rank() - 1, i * width, width);
  return parts;
}

struct CellGradients {
  Values gates;  // before their activations
  Value state;   // of the old one, apart from what reaches it through the gates
};

struct LstmGates {
  static LstmGates activate(const Values& sums) {
    return {sigmoid(sums[0]), sigmoid(sums[1]), tanh(sums[2]), sigmoid(sums[3])};
  }

  Value next_cell(X cell) const { return forget * cell + input * candidate; }
  Value hidden(X next_cell) const { return output * tanh(next_cell); }

  CellGradients backward(X cell, X next_cell, X of_hidden, X of_next_cell) const {
    const Value squashed = tanh(next_cell),
                grad = of_hidden * output * (1 - squashed * squashed) + of_next_cell;
    return {
        {grad * candidate * (1 - input) * input, grad * cell * (1 - forget) * forget,
         grad * input * (1 - candidate * candidate), of_hidden * squashed * (1 - output) * output},
        grad * forget};
  }

  Value input, forget, candidate, output;
};

struct GruGates {
  // `x` and `h` are the projections of the input and of the state.
  static GruGates activate(const Values& x, const Values& h) {
    const Value reset = sigmoid(x[0] + h[0]);
    return {reset, sigmoid(x[1] + h[1]), tanh(x[2] + reset * h[2]), h[2]};
  }

  Value next_state(X state) const { return (state - candidate) * update + candidate; }

  // Gives the gradients of `x`.
  CellGradients backward(X state, X grad) const {
    const Value of_candidate = grad * (1 - update) * (1 - candidate * candidate);
    return {{of_candidate * proposal * (1 - reset) * reset,
             grad * (state - candidate) * (1 - update) * update, of_candidate},
            grad * update};
  }
  Values gradients_of_h(const Values& of_x) const { return {of_x[0], of_x[1], of_x[2] * reset}; }

  Value reset, update, candidate;
  Value proposal;  // the state's part of the candidate, before the reset
};

}  // namespace tarry::ops
