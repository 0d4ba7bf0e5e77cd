#include "ir/interpret.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/philox.h"

namespace tarry::ir {
namespace {

// Holds every element of every dtype exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);
using Index = std::vector<int64_t>;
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

Number join(Combine combine, DType dtype, Number a, Number b) {
  if (is_float(dtype)) return combined<double>(combine, a, b);
  return combined(combine, static_cast<int64_t>(a), static_cast<int64_t>(b));
}

// The element's number, row by row. Axes of size 1 broadcast.
int64_t number_of(const Shape& shape, const Index& index) {
  int64_t number = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    number = number * shape[axis].hint() + index[axis] % shape[axis].hint();
  }
  return number;
}

template <typename Visit>
void for_each(const Shape& shape, const Visit& visit) {
  Index index(shape.size());
  for (int64_t left = numel_hint(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis].hint();) {
      index[axis] = 0;
    }
  }
}

double on_reals(Op op, double a, double b, double c) {
  switch (op) {
#define TARRY_CASE(op, name) \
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
    case Op::Add: return join(Combine::Sum, dtype, a, b);
    case Op::Mul: return join(Combine::Product, dtype, a, b);
    case Op::Min: return join(Combine::Min, dtype, a, b);
    case Op::Max: return join(Combine::Max, dtype, a, b);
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

  // Where in its first input an element of a Gather or an Update lies.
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
    for_each(node.shape, [&](const Index& index) {
      const int64_t i = position(target.window, addressed(node, 2, index));
      const Number old = load(target.dtype, bytes.data(), i);
      store(target.dtype, bytes, i,
            join(node.combine, target.dtype, old, at(node.inputs[1], index)));
    });
    return bytes;
  }

  Numbers reduce(const Node& node) const {
    const Number start = is_float(node.dtype) ? Number(identity<double>(node.combine))
                                              : Number(identity<int64_t>(node.combine));
    Numbers out(numel_hint(node.shape), start);
    for_each(node.inputs[0].shape(), [&](const Index& index) {
      const int64_t i = number_of(node.shape, index);
      const Number before = node.op == Op::Scan && index.back() > 0 ? out[i - 1] : out[i];
      out[i] = join(node.combine, node.dtype, before, at(node.inputs[0], index));
    });
    return out;
  }

  Numbers matmul(const Node& node) const {
    const Value &a = node.inputs[0], &b = node.inputs[1];
    Numbers out(numel_hint(node.shape));
    for_each({a.size(0), a.size(1), b.size(2), a.size(2)}, [&](const Index& i) {
      out[number_of(node.shape, i)] += at(a, {i[0], i[1], i[3]}) * at(b, {i[0], i[3], i[2]});
    });
    return out;
  }

  // The three ops visit the same triples of elements, and differ in which one they add to.
  Numbers convolve(const Node& node) const {
    const Value &a = node.inputs[0], &b = node.inputs[1];
    const bool forward = node.op == Op::Conv, weighs = node.op == Op::ConvWeightGrad;
    const Shape& input = forward ? a.shape() : weighs ? b.shape() : node.shape;
    const Shape& weight = weighs ? node.shape : b.shape();
    const auto param = [&](ConvParam which) { return node.params[which].hint(); };
    Numbers out(numel_hint(node.shape));
    for_each(forward ? node.shape : a.shape(), [&](const Index& y) {
      for_each({weight[1], weight[2], weight[3]}, [&](const Index& tap) {
        const Index w = {y[3], tap[0], tap[1], tap[2]};
        const Index x = {y[0], y[1] * param(kStrideH) + tap[1] * param(kDilationH) - param(kPadH),
                         y[2] * param(kStrideW) + tap[2] * param(kDilationW) - param(kPadW),
                         node.index != 0 ? y[3] : tap[0]};
        if (x[1] < 0 || x[1] >= input[1].hint() || x[2] < 0 || x[2] >= input[2].hint()) return;
        out[number_of(node.shape, forward  ? y
                                  : weighs ? w
                                           : x)] += at(a, forward ? x : y) * at(b, weighs ? x : w);
      });
    });
    return out;
  }

  // Results are [batch, position, head, feature].
  void attend(NodeId id) {
    const std::vector<Value>& in = graph[id].inputs;
    const Value &query = in[kQuery], &key = in[kKey], &value = in[kValue];
    ensure(at(in[kDropout], {}) == 0, "dropout is not interpreted");
    const Number scale = at(in[kScale], {});
    const auto add = [&](int result, const Index& i, Number x) {
      const Shape& shape = graph[id + 1 + result].shape;
      Numbers& out = results.try_emplace(id + 1 + result, numel_hint(shape)).first->second;
      out[number_of(shape, {i[0], i[2], i[1], i[3]})] += x;
    };
    for_each({query.size(0), query.size(1), query.size(2)}, [&](const Index& row) {
      const int64_t b = row[0], h = row[1], q = row[2];
      const int64_t g = h / (query.size(1).hint() / key.size(1).hint());
      Numbers weights(key.size(2).hint());
      Number total = 0;
      for (int64_t k = 0; k < std::ssize(weights) && (graph[id].index == 0 || k <= q); ++k) {
        Number score = in[kBias].rank() > 0 ? at(in[kBias], {b, h, q, k}) : 0;
        for (int64_t f = 0; f < key.size(3).hint(); ++f) {
          score += scale * at(query, {b, h, q, f}) * at(key, {b, g, k, f});
        }
        total += weights[k] = std::exp(score);
      }
      if (total == 0) total = 1;  // a row that is masked throughout
      if (graph[id].op == Op::Attention) add(1, {b, h, q, 0}, std::log(total));
      for (int64_t k = 0; k < std::ssize(weights); ++k) {
        const Number weight = weights[k] / total;
        Number score_grad = 0;
        for (int64_t f = 0; f < value.size(3).hint(); ++f) {
          if (graph[id].op == Op::Attention) {
            add(0, {b, h, q, f}, weight * at(value, {b, g, k, f}));
            continue;
          }
          const Number grad = at(in[kOutputGrad], {b, h, q, f});
          add(kValue, {b, g, k, f}, weight * grad);
          score_grad += weight * grad * (at(value, {b, g, k, f}) - at(in[kOutput], {b, h, q, f}));
        }
        for (int64_t f = 0; graph[id].op == Op::AttentionGrad && f < key.size(3).hint(); ++f) {
          add(kQuery, {b, h, q, f}, scale * score_grad * at(key, {b, g, k, f}));
          add(kKey, {b, g, k, f}, scale * score_grad * at(query, {b, h, q, f}));
        }
      }
    });
  }

  Numbers elements(NodeId id) const {
    const Node& node = graph[id];
    switch (node.op) {
      case Op::Const: return {is_float(node.dtype) ? Number(node.real) : Number(node.index)};
      case Op::Param:
        return {load(node.dtype, reinterpret_cast<const char*>(&scalars[node.index]), 0)};
      case Op::Size: return {Number(node.params[0].hint())};
      case Op::Result: return results.at(id);
      case Op::Reduce:
      case Op::Scan: return reduce(node);
      case Op::Matmul: return matmul(node);
      case Op::Conv:
      case Op::ConvInputGrad:
      case Op::ConvWeightGrad: return convolve(node);
      default: break;
    }
    Numbers out;
    for_each(node.shape, [&](const Index& index) {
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
  std::map<NodeId, Numbers> results = {};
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
      bytes = node.index == kScratchBuffer ? Bytes(node.shape[0].hint()) : buffers[node.index];
    } else if (node.op == Op::Update) {
      bytes = interpreter.update(node);
    } else if (node.op == Op::Check) {
      const Value& offender = node.inputs[0];
      if (interpreter.at(offender, Index(offender.rank())) != kPassed) failed.push_back(id);
    } else if (node.op == Op::Attention || node.op == Op::AttentionGrad) {
      interpreter.attend(id);
    } else if (node.op != Op::Iota) {
      const Numbers elements = interpreter.elements(id);
      bytes.resize(elements.size() * size_of(node.dtype));
      for (int64_t i = 0; i < std::ssize(elements); ++i) store(node.dtype, bytes, i, elements[i]);
    }
  }
  for (NodeId id : graph.outputs) buffers[graph[graph[id].buffer].index] = interpreter.contents[id];
  return failed;
}

}  // namespace tarry::ir
