// One layer of nn.RNN, nn.LSTM or nn.GRU, in one direction or both. dispatch/rnn.cpp defines these
// two ops, and checks their arguments.
//
// Only what depends on the last step is in a loop. The input's projection and the gradients of the
// weights are each one matmul over all steps.
#include <map>

#include "ir/library/loop.h"
#include "ir/library/matmul.h"
#include "torch/ops/cells.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

// The backward op has the first seven too.
enum Argument : uint8_t { kCell, kInput, kState, kWeights, kHasBiases, kRows, kPositions, kSave };
enum BackwardArgument : uint8_t { kSaved = kSave, kGrads, kWanted };

struct Step {
  Values state, saved;
};

struct StepGradients {
  Values of_x, of_h;  // the second is empty if the cell only uses their sum
  Values of_state;    // apart from what reaches it through `h`; an empty value is zero
};

// `x` and `h` are the gates' projections of the input and of the state's first part.
struct Cell {
  int gates;
  bool adds_projections;
  Step (*forward)(const Values& x, const Values& h, const Values& state);
  StepGradients (*backward)(const Values& saved, const Values& state, const Values& grads);
};

Step lstm(const Values& x, const Values& h, const Values& state) {
  const auto gates = LstmGates::activate({x[0] + h[0], x[1] + h[1], x[2] + h[2], x[3] + h[3]});
  const Value cell = gates.next_cell(state[1]);
  return {{gates.hidden(cell), cell}, {gates.input, gates.forget, gates.candidate, gates.output}};
}

StepGradients lstm_backward(const Values& saved, const Values& state, const Values& grads) {
  const LstmGates gates{saved[0], saved[1], saved[2], saved[3]};
  const auto [of_gates, of_cell] =
      gates.backward(state[1], gates.next_cell(state[1]), grads[0], grads[1]);
  return {of_gates, {}, {Value(), of_cell}};
}

Step gru(const Values& x, const Values& h, const Values& state) {
  const auto gates = GruGates::activate(x, h);
  return {{gates.next_state(state[0])},
          {gates.reset, gates.update, gates.candidate, gates.proposal}};
}

StepGradients gru_backward(const Values& saved, const Values& state, const Values& grads) {
  const GruGates gates{saved[0], saved[1], saved[2], saved[3]};
  const auto [of_x, of_state] = gates.backward(state[0], grads[0]);
  return {of_x, gates.gradients_of_h(of_x), {of_state}};
}

template <bool kTanh>
Step elman(const Values& x, const Values& h, const Values&) {
  const Value next = kTanh ? tanh(x[0] + h[0]) : maximum(x[0] + h[0], 0);
  return {{next}, {next}};
}

template <bool kTanh>
StepGradients elman_backward(const Values& saved, const Values&, const Values& grads) {
  const Value& next = saved[0];
  return {{kTanh ? grads[0] * (1 - next * next) : where(next <= 0, 0, grads[0])}, {}, {Value()}};
}

const std::map<std::string, Cell> kCells = {
    {"lstm", {4, true, lstm, lstm_backward}},
    {"gru", {3, false, gru, gru_backward}},
    {"rnn_tanh", {1, true, elman<true>, elman_backward<true>}},
    {"rnn_relu", {1, true, elman<false>, elman_backward<false>}},
};

Value product(X a, X b) { return squeeze(matmul(unsqueeze(a, 0), unsqueeze(b, 0)), 0); }
Value transposed(X x) { return transpose(x, 0, 1); }
Value select(X x, int index) { return squeeze(slice(x, 0, index, 1), 0); }
Value as_matrix(X x) {
  return reshape(x, {numel({x.shape().begin(), x.shape().end() - 1}), x.size(-1)});
}

Values tensors_of(const Args& list, DType dtype) {
  Values values(list.count());
  for (int i = 0; i < list.count(); ++i) values[i] = list.optional_floats(i, dtype);
  return values;
}

// Those that a layer lacks are empty.
struct Weights {
  Value input, hidden, input_bias = {}, hidden_bias = {}, projection = {};
};

// A *sequence* is an array of [steps, batch, width], or of [rows, width] if it is packed. Loops run
// over the whole batch in either case. `rows` is each step's and sample's row, or -1 after the
// sample's end, and `positions` is each row's place in [steps * batch].
struct Layer {
  explicit Layer(const Args& a)
      : cell(cell_of(a)),
        dtype(a.dtype(kInput)),
        input(a.floats(kInput)),
        rows(a.has(kRows) ? a.indices(kRows) : Value()),
        positions(a.has(kRows) ? a.indices(kPositions) : Value()),
        initial(tensors_of(a.list(kState), dtype)),
        directions(static_cast<int>(initial.at(0).size(0).fixed())),
        steps((rows ? rows : input).size(0)),
        batch(initial[0].size(1)) {
    const Values all = tensors_of(a.list(kWeights), dtype);
    const size_t each = all.size() / directions;
    for (size_t first = 0; first < all.size(); first += each) {
      Weights& own = weights.emplace_back(Weights{all[first], all[first + 1]});
      if (a.flag(kHasBiases)) own.input_bias = all[first + 2], own.hidden_bias = all[first + 3];
      if (each % 2 == 1) own.projection = all[first + each - 1];
    }
  }

  static const Cell& cell_of(const Args& a) {
    a.require(kCell, kCells.contains(a.text(kCell)), "names no cell");
    return kCells.at(a.text(kCell));
  }

  Shape sequence_shape(Int width) const {
    Shape shape = input.shape();
    shape.back() = width;
    return shape;
  }

  // Turns what a loop has stacked into a sequence.
  Value as_sequence(X stacked) const {
    return rows ? gather(as_matrix(stacked), {unsqueeze(positions, 1)}) : stacked;
  }

  const Cell& cell;
  DType dtype;
  Value input, rows, positions;
  Values initial;  // each of [directions, batch, width]
  std::vector<Weights> weights;
  int directions;
  Int steps, batch;
};

// A loop over the steps of a layer.
class StepLoop : public Loop {
 public:
  StepLoop(const Layer& layer, bool reverse)
      : Loop(layer.steps, reverse), row_(layer.rows ? unsqueeze(slice(layer.rows), 1) : Value()) {}

  // Gives this step of a sequence in `count` parts, which are gathered apart so that they fuse.
  Values read_step(X sequence, int count) {
    Values parts = split_gates(row_ ? invariant(sequence) : slice(sequence), count);
    for (Value& part : parts) part = widen(row_ ? gather(part, {row_}) : part);
    return parts;
  }

  // A sample keeps its carry outside of its own steps.
  void advance(const Carry& carry, X next) const {
    write(carry.next, row_ ? where(row_ >= 0, cast(next, carry.value.dtype), carry.value) : next);
  }

  Place stack(const Values& pieces, DType dtype) {
    Place place = stacked({pieces[0].size(0), std::ssize(pieces) * pieces[0].size(1)}, dtype);
    write_pieces(place, pieces, 1);
    return place;
  }

 private:
  Value row_;
};

Value project_input(const Layer& layer, X matrix, const Weights& weights) {
  Value x = product(matrix, transposed(weights.input));
  if (weights.input_bias) x = x + widen(weights.input_bias);
  if (weights.hidden_bias && layer.cell.adds_projections) x = x + widen(weights.hidden_bias);
  return reshape(cast(x, layer.dtype), layer.sequence_shape(x.size(1)));
}

// Gives the output, the last state, and what the backward pass needs: each step's old state, what
// its cell has saved, and the input of its projection.
Values run_direction(const Layer& layer, int direction, X x, bool save) {
  const Weights& weights = layer.weights[direction];
  StepLoop loop(layer, direction == 1);
  std::vector<Loop::Carry> carries;
  Values state;
  for (X initial : layer.initial)
    state.push_back(widen(carries.emplace_back(loop.carry(select(initial, direction))).value));
  Values h = split_gates(product(carries[0].value, transposed(loop.invariant(weights.hidden))),
                         layer.cell.gates);
  if (weights.hidden_bias && !layer.cell.adds_projections) {
    const Values biases = split_gates(loop.invariant(weights.hidden_bias), layer.cell.gates);
    for (size_t i = 0; i < h.size(); ++i) h[i] = h[i] + widen(biases[i]);
  }
  Step step = layer.cell.forward(loop.read_step(x, layer.cell.gates), h, state);
  if (weights.projection) {
    step.saved.push_back(cast(step.state[0], layer.dtype));
    step.state[0] = product(step.saved.back(), transposed(loop.invariant(weights.projection)));
  }
  Values results = {loop.stack({step.state[0]}, layer.dtype)};
  for (size_t i = 0; i < carries.size(); ++i) {
    loop.advance(carries[i], step.state[i]);
    results.push_back(carries[i].next);
  }
  step.saved.insert(step.saved.begin(), state.begin(), state.end());
  for (X value : save ? step.saved : Values()) results.push_back(loop.stack({value}, layer.dtype));
  loop.finish();
  for (Value& result : results) result = loop.result(result);
  results[0] = layer.as_sequence(results[0]);
  return results;
}

// Gives the output, the parts of the last state, and what each direction has saved.
Results forward(const Args& a) {
  const Layer layer(a);
  const Value matrix = as_matrix(layer.input);
  const size_t parts = layer.initial.size();
  const Int width = layer.initial[0].size(2);
  const Place output = a.result(layer.sequence_shape(layer.directions * width), layer.dtype);
  std::vector<Values> last(parts);
  Results results(1 + parts);
  for (int direction = 0; direction < layer.directions; ++direction) {
    const Value x = project_input(layer, matrix, layer.weights[direction]);
    const Values own = run_direction(layer, direction, x, a.flag(kSave));
    write(split_gates(output, layer.directions)[direction], own[0]);
    for (size_t i = 0; i < parts; ++i) last[i].push_back(unsqueeze(own[1 + i], 0));
    results.insert(results.end(), own.begin() + 1 + parts, own.end());
  }
  results[0] = read(output);
  for (size_t i = 0; i < parts; ++i) results[1 + i] = concatenate(last[i], 0, layer.dtype);
  return results;
}

// The first three are matrices with a row for each of the input's.
struct DirectionGradients {
  Value of_x, of_h, of_projected;
  Values of_initial;
};

// `grads` are those of the output and of the last state. An empty one is zero.
DirectionGradients run_direction_backward(const Layer& layer, int direction, const Values& saved,
                                          const Values& grads) {
  const Weights& weights = layer.weights[direction];
  const size_t parts = layer.initial.size();
  Values of_last;
  for (size_t i = 0; i < parts; ++i) {
    of_last.push_back(grads[1 + i] ? widen(select(grads[1 + i], direction))
                                   : full({layer.batch, layer.initial[i].size(2)},
                                          constant(0, math_type(layer.dtype))));
  }
  StepLoop loop(layer, direction == 0);
  std::vector<Loop::Carry> carries;
  Values of_next, own;
  for (X grad : of_last) of_next.push_back(carries.emplace_back(loop.carry(grad)).value);
  for (X stacked : saved) own.push_back(widen(loop.slice(stacked)));
  if (grads[0]) of_next[0] = of_next[0] + loop.read_step(grads[0], layer.directions)[direction];
  Place of_projected;
  if (weights.projection) {
    of_projected = loop.stack({of_next[0]}, layer.dtype);
    of_next[0] = product(read(of_projected), loop.invariant(weights.projection));
  }
  StepGradients step = layer.cell.backward({own.begin() + parts, own.end()}, own, of_next);
  const Place of_x = loop.stack(step.of_x, layer.dtype),
              of_h = step.of_h.empty() ? of_x : loop.stack(step.of_h, layer.dtype);
  const Value through_h = product(read(of_h), loop.invariant(weights.hidden));
  step.of_state[0] = step.of_state[0] ? step.of_state[0] + through_h : through_h;
  for (size_t i = 0; i < parts; ++i) loop.advance(carries[i], step.of_state[i]);
  loop.finish();

  const auto rows_of = [&](const Place& p) { return as_matrix(layer.as_sequence(loop.result(p))); };
  DirectionGradients result{rows_of(of_x), {}, of_projected ? rows_of(of_projected) : Value(), {}};
  result.of_h = step.of_h.empty() ? result.of_x : rows_of(of_h);
  for (const Loop::Carry& carry : carries) result.of_initial.push_back(loop.result(carry.next));
  return result;
}

// Gives those that are wanted among the gradients of the input, the initial state and the weights.
Results backward(const Args& a) {
  const Layer layer(a);
  const Values all_saved = tensors_of(a.list(kSaved), layer.dtype),
               grads = tensors_of(a.list(kGrads), layer.dtype);
  const auto each = std::ssize(all_saved) / layer.directions;
  const Value matrix = as_matrix(layer.input);
  const auto weight_gradient = [&](X of_result, X stacked) {
    return product(transposed(of_result), as_matrix(layer.as_sequence(stacked)));
  };
  const auto bias_gradient = [](X of_result) { return squeeze(sum(widen(of_result), {0}), 0); };
  Value of_input;
  Values of_weights;
  std::vector<Values> of_initial(layer.initial.size());
  for (int direction = 0; direction < layer.directions; ++direction) {
    const Weights& weights = layer.weights[direction];
    const auto first = all_saved.begin() + direction * each;
    const Values saved(first, first + each);
    const DirectionGradients own = run_direction_backward(layer, direction, saved, grads);
    const Value term = product(own.of_x, weights.input);
    of_input = of_input ? of_input + term : term;
    for (size_t i = 0; i < of_initial.size(); ++i)
      of_initial[i].push_back(unsqueeze(own.of_initial[i], 0));
    of_weights.push_back(product(transposed(own.of_x), matrix));
    of_weights.push_back(weight_gradient(own.of_h, saved[0]));
    if (weights.input_bias) {
      const Value of_bias = bias_gradient(own.of_x);
      of_weights.push_back(of_bias);
      of_weights.push_back(layer.cell.adds_projections ? of_bias : bias_gradient(own.of_h));
    }
    if (weights.projection) of_weights.push_back(weight_gradient(own.of_projected, saved.back()));
  }
  Values all = {reshape(of_input, layer.input.shape())};
  for (const Values& pieces : of_initial) all.push_back(concatenate(pieces, 0, layer.dtype));
  all.insert(all.end(), of_weights.begin(), of_weights.end());
  Results wanted;
  for (int i = 0; i < std::ssize(all); ++i) {
    if (a.list(kWanted).flag(i)) wanted.push_back(cast(all[i], layer.dtype));
  }
  return wanted;
}

const Table kTable = {{"tarry::rnn_layer", forward}, {"tarry::rnn_layer_backward", backward}};

}  // namespace
}  // namespace tarry::ops
