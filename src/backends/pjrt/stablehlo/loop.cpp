// A loop is a `while`. Its state is the loop's results, and then the number of rounds so far.
#include "ir/library/loop.h"

#include "backends/pjrt/stablehlo/primitives.h"

namespace tarry::pjrt {
namespace {

using Role = ir::LoopPort::Role;

// Appends the start indices of one part of `operands[0]`, along its first axis.
Tensors at_part(Tensors operands, const Tensor& part) {
  const int64_t rank = operands[0].rank();
  operands.push_back(part);
  operands.insert(operands.end(), rank - 1, part.writer->integer(0, DType::I64));
  return operands;
}

Dims one_part(const Tensor& whole) {
  Dims dims = whole.dims;
  dims[0] = 1;
  return dims;
}

Tensor zeros(Writer& writer, DType dtype, const Dims& dims) {
  return expand(writer.integer(0, dtype), dims);
}

Tensors run_round(const LibraryCall& call, Tensors state) {
  const auto& [body, ports, rounds, reverse] = call.node.as<ir::LoopAttrs>();
  const Tensor done = state.back();
  Writer& writer = *done.writer;
  const Tensor part =
      reverse ? writer.integer(rounds.in(call.replayed) - 1, DType::I64) - done : done;
  Tensors buffers;
  for (size_t i = 0; i < ports.size(); ++i) {
    const ir::LoopPort& port = ports[i];
    if (!port.is_input()) {
      buffers.push_back(zeros(writer, port.dtype, call.dims(port.shape)));
    } else if (port.role == Role::Slice) {
      const Tensor& whole = call.inputs[port.index];
      buffers.push_back(writer.op("dynamic_slice", at_part({whole}, part), whole.dtype,
                                  one_part(whole), array("slice_sizes", one_part(whole))));
    } else {
      buffers.push_back(port.role == Role::Carry ? state[ports[i + 1].index]
                                                 : call.inputs[port.index]);
    }
  }
  call.translate_body(*body, buffers);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].is_input()) continue;
    Tensor& result = state[ports[i].index];
    result = ports[i].role == Role::Next
                 ? buffers[i]
                 : writer.op("dynamic_update_slice",
                             at_part({result, reshape(buffers[i], one_part(result))}, part),
                             result.dtype, result.dims);
  }
  state.back() = done + writer.integer(1, DType::I64);
  return state;
}

Tensors loop(const LibraryCall& call) {
  const auto& attributes = call.node.as<ir::LoopAttrs>();
  const int64_t rounds = attributes.rounds.in(call.replayed);
  Writer& writer = *call.inputs.at(0).writer;
  Tensors state;
  for (const ir::LoopPort& port : attributes.ports) {
    if (port.role == Role::Carry) state.push_back(call.inputs[port.index]);
    if (port.role != Role::Stacked) continue;
    Dims dims = call.dims(port.shape);
    dims.insert(dims.begin(), rounds);
    state.push_back(zeros(writer, port.dtype, dims));
  }
  state.push_back(writer.integer(0, DType::I64));
  const std::string condition = writer.region(state, [&](const Tensors& now) {
    return Tensors{compare("LT", now.back(), writer.integer(rounds, DType::I64))};
  });
  const std::string body = writer.region(state, std::bind_front(run_round, call));
  state = writer.op_with_results("while", state, state, "", condition + "}, {" + body);
  state.pop_back();
  return state;
}

const LibraryTable kTable = {{ir::kLoop, loop}};

}  // namespace
}  // namespace tarry::pjrt
