// A loop is a `while`, whose state is the loop's results.
#include "ir/library/loop.h"

#include "backends/pjrt/stablehlo/primitives.h"

namespace tarry::pjrt {
namespace {

using Role = ir::LoopPort::Role;

Dims one_part(const Tensor& whole) {
  Dims dims = whole.dims;
  dims[0] = 1;
  return dims;
}

Tensor zeros(Writer& writer, DType dtype, const Dims& dims) {
  return expand(writer.integer(0, dtype), dims);
}

Tensors run_round(const LibraryCall& call, Tensors state, const Tensor& done) {
  const auto& [body, ports, rounds, reverse] = call.node.as<ir::LoopAttrs>();
  Writer& writer = *done.writer;
  const Tensor part =
      reverse ? writer.integer(rounds.in(call.replayed) - 1, DType::I32) - done : done;
  Tensors buffers;
  for (size_t i = 0; i < ports.size(); ++i) {
    const ir::LoopPort& port = ports[i];
    if (!port.is_input()) {
      buffers.push_back(zeros(writer, port.dtype, call.dims(port.shape)));
    } else if (port.role == Role::Slice) {
      buffers.push_back(part_of(call.inputs[port.index], 0, part, 1));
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
                 : update_part(result, reshape(buffers[i], one_part(result)), 0, part);
  }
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
  return repeat(writer, rounds, state, std::bind_front(run_round, call));
}

const LibraryTable kTable = {{ir::kLoop, loop}};

}  // namespace
}  // namespace tarry::pjrt
