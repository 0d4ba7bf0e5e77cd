#include "ir/interpret.h"

#include <algorithm>
#include <cmath>

#include "ir/library/loop.h"
#include "ir/library/reference.h"
#include "ir/philox.h"

namespace tarry::ir {
namespace {

using Numbers = std::vector<Number>;

Number load(DType dtype, const char* data, int64_t i) {
  Number x = 0;
  with_element(dtype, [&]<typename Element>(Element) { x = Element::load(data, i); });
  return x;
}

void store(DType dtype, Bytes& bytes, int64_t i, Number x) {
  ensure(i >= 0 && (i + 1) * size_of(dtype) <= std::ssize(bytes), "a write is out of bounds");
  if (dtype == DType::Bool) x = x != 0 ? 1 : 0;
  if (math_type(dtype) == DType::F32) x = static_cast<float>(x);
  with_element(dtype, [&]<typename Element>(Element) {
    Element::store(bytes.data(), i, static_cast<typename Element::Wide>(x));
  });
}

double on_reals(Op op, double a, double b, double c) {
  switch (op) {
#define TARRY_CASE(op, name, ...) \
  case Op::op: return std::name(a);
    TARRY_MATH_OPS(TARRY_CASE)
#undef TARRY_CASE
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Sub: return a - b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Atan2: return std::atan2(a, b);
    case Op::CopySign: return std::copysign(a, b);
    case Op::Fma: return std::fma(a, b, c);
    default: fail(std::string(name_of(op)) + " is not defined on floats");
  }
}

int64_t on_integers(Op op, int width, int64_t a, int64_t b, int64_t c) {
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  const bool shifts_out = b < 0 || b >= width;
  switch (op) {
    case Op::Neg: return static_cast<int64_t>(0 - x);
    case Op::Abs: return static_cast<int64_t>(a < 0 ? 0 - x : x);
    case Op::Sub: return static_cast<int64_t>(x - y);
    case Op::Div: return b == 0 ? a : b == -1 ? static_cast<int64_t>(0 - x) : a / b;
    case Op::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Op::Pow: return integer_power(a, b);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Shl: return shifts_out ? 0 : static_cast<int64_t>(x << y);
    case Op::Shr: return a >> (shifts_out ? 63 : b);
    case Op::Fma: return static_cast<int64_t>(x * y + static_cast<uint64_t>(c));
    case Op::Philox: return static_cast<int64_t>(philox(x, static_cast<uint32_t>(y)));
    default: fail(std::string(name_of(op)) + " is not defined on integers");
  }
}

// Storing the result rounds or wraps it.
Number apply(Op op, DType dtype, Number a, Number b, Number c) {
  switch (op) {
    case Op::Copy:
    case Op::Cast: return a;
    case Op::Add: return combined(Combine::Sum, dtype, a, b);
    case Op::Mul: return combined(Combine::Product, dtype, a, b);
    case Op::Min: return combined(Combine::Min, dtype, a, b);
    case Op::Max: return combined(Combine::Max, dtype, a, b);
    case Op::Eq: return a == b ? 1 : 0;
    case Op::Ne: return a != b ? 1 : 0;
    case Op::Lt: return a < b ? 1 : 0;
    case Op::Le: return a <= b ? 1 : 0;
    case Op::Select: return a != 0 ? b : c;
    default:
      if (is_float(dtype)) return on_reals(op, a, b, c);
      return on_integers(op, 8 * size_of(dtype), a, b, c);
  }
}

struct Interpreter {
  static int64_t position(const Window& window, const Index& index) {
    int64_t at = window.offset.hint();
    for (int axis = 0; axis < window.rank(); ++axis)
      at += index[axis] * window.strides[axis].hint();
    return at;
  }

  Number at(const Value& x, const Index& index) const {
    const int64_t i = position(x.window, index);
    if (graph[x.node].op == Op::Iota) return i;
    const Bytes& bytes = contents[x.node];
    ensure(i >= 0 && (i + 1) * size_of(x.dtype) <= std::ssize(bytes), "a read is out of bounds");
    return load(x.dtype, bytes.data(), i);
  }

  // Returns the index in its first input that an element of a Gather or an Update refers to.
  Index addressed(const Node& node, size_t first_index, const Index& index) const {
    Index full;
    for (size_t i = first_index; i < node.inputs.size(); ++i) {
      const int64_t size = node.inputs[0].shape()[full.size()].hint();
      full.push_back(std::clamp<int64_t>(at(node.inputs[i], index), 0, size - 1));
    }
    full.insert(full.end(), index.begin(), index.end());
    return full;
  }

  Bytes update(const Node& node) const {
    const Value& target = node.inputs[0];
    Bytes bytes = contents[target.node];
    for_each_index(node.shape, [&](const Index& index) {
      const int64_t i = position(target.window, addressed(node, 2, index));
      const Number old = load(target.dtype, bytes.data(), i);
      store(target.dtype, bytes, i,
            combined(node.combine, target.dtype, old, at(node.inputs[1], index)));
    });
    return bytes;
  }

  Numbers reduce(const Node& node) const {
    const Number start = is_float(node.dtype) ? Number(identity<double>(node.combine))
                                              : Number(identity<int64_t>(node.combine));
    Numbers out(numel_hint(node.shape), start);
    for_each_index(node.inputs[0].shape(), [&](const Index& index) {
      Number& total = out[position_in(node.shape, index)];
      total = combined(node.combine, node.dtype, total, at(node.inputs[0], index));
    });
    return out;
  }

  void set(NodeId id, const Numbers& elements) {
    const DType dtype = graph[id].dtype;
    contents[id].resize(elements.size() * size_of(dtype));
    for (int64_t i = 0; i < std::ssize(elements); ++i) store(dtype, contents[id], i, elements[i]);
  }

  void run_library_op(NodeId id) {
    Reference reference{graph[id], std::bind_front(&Interpreter::at, this)};
    const std::vector<NodeId> results = graph.results_of(id);
    for (NodeId result : results) {
      reference.shapes.push_back(graph[result].shape);
      reference.results.emplace_back(numel_hint(graph[result].shape));
    }
    info_of(graph[id].op).reference(reference);
    for (size_t i = 0; i < results.size(); ++i) set(results[i], reference.results[i]);
  }

  Bytes in_row_major_order(const Value& x) const {
    Bytes bytes(numel_hint(x.shape()) * size_of(x.dtype));
    int64_t i = 0;
    for_each_index(x.shape(),
                   [&](const Index& index) { store(x.dtype, bytes, i++, at(x, index)); });
    return bytes;
  }

  void run_loop(NodeId id) {
    using Role = LoopPort::Role;
    const auto& [body, ports, rounds, reverse] = graph[id].as<LoopAttrs>();
    const std::vector<NodeId> results = graph.results_of(id);
    std::vector<Bytes> buffers;
    for (const LoopPort& port : ports) buffers.emplace_back(port.bytes().hint());
    for (int64_t round = 0; round < rounds.hint(); ++round) {
      const int64_t part = reverse ? rounds.hint() - 1 - round : round;
      for (size_t i = 0; i < ports.size(); ++i) {
        if (!ports[i].is_input()) continue;
        Value x = graph[id].inputs[ports[i].index];
        if (ports[i].role == Role::Slice) x = slice(x, 0, part, 1);
        buffers[i] =
            ports[i].role == Role::Carry && round > 0 ? buffers[i + 1] : in_row_major_order(x);
      }
      interpret(*body, buffers, scalars);
      for (size_t i = 0; i < ports.size(); ++i) {
        if (ports[i].is_input()) continue;
        Bytes& whole = contents[results[ports[i].index]];
        if (ports[i].role == Role::Next) whole.clear();
        whole.insert(reverse ? whole.begin() : whole.end(), buffers[i].begin(), buffers[i].end());
      }
    }
  }

  Numbers elements(const Node& node) const {
    switch (node.op) {
      case Op::Const: {
        const auto& constant = node.as<ConstAttrs>();
        return {is_float(node.dtype) ? Number(constant.real()) : Number(constant.bits)};
      }
      case Op::Param:
        return {load(node.dtype,
                     reinterpret_cast<const char*>(&scalars[node.as<ParamAttrs>().scalar]), 0)};
      case Op::Size: return {Number(node.as<SizeAttrs>().size.hint())};
      case Op::Reduce: return reduce(node);
      default: break;
    }
    Numbers out;
    for_each_index(node.shape, [&](const Index& index) {
      const auto input = [&](size_t i) {
        return i < node.inputs.size() ? at(node.inputs[i], index) : 0;
      };
      out.push_back(node.op == Op::Gather
                        ? at(node.inputs[0], addressed(node, 1, index))
                        : apply(node.op, node.dtype, input(0), input(1), input(2)));
    });
    return out;
  }

  const Graph& graph;
  std::span<const int64_t> scalars;
  std::vector<Bytes> contents = std::vector<Bytes>(graph.size());
};

}  // namespace

std::vector<NodeId> interpret(const Graph& graph, std::span<Bytes> buffers,
                              std::span<const int64_t> scalars) {
  Interpreter interpreter{graph, scalars};
  std::vector<NodeId> failed;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Bytes& bytes = interpreter.contents[id];
    ensure(node.op != Op::Call, "a call is not interpreted");
    if (node.op == Op::Buffer) {
      bytes = node.slot() == kScratchBuffer ? Bytes(node.shape[0].hint()) : buffers[node.slot()];
    } else if (node.op == Op::Update) {
      bytes = interpreter.update(node);
    } else if (node.op == Op::Check) {
      const Value& offender = node.inputs[0];
      if (interpreter.at(offender, Index(offender.rank())) != kPassed) failed.push_back(id);
    } else if (node.op == kLoop) {
      interpreter.run_loop(id);
    } else if (is_library(node.op)) {
      interpreter.run_library_op(id);
    } else if (node.op != Op::Iota && node.op != Op::Result) {
      interpreter.set(id, interpreter.elements(node));
    }
  }
  for (NodeId id : graph.outputs)
    buffers[graph[graph[id].buffer].slot()] = interpreter.contents[id];
  return failed;
}

}  // namespace tarry::ir
