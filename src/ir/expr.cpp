#include "ir/expr.h"

#include <algorithm>
#include <limits>

namespace tarry::ir {
namespace {

Value add(Node node) { return Builder::current().add(std::move(node)); }
const Node& node_of(const Value& x) { return Builder::current()[x.node]; }

Value scalar(Op op, DType type, std::any attributes) {
  return add({.op = op, .dtype = type, .attributes = std::move(attributes), .uniform = true});
}

Value with_window(const Value& x, Window window) { return {x.node, x.dtype, std::move(window)}; }

// Each kernel that reads a uniform scalar computes it again, so a large expression is stored.
constexpr int kLargestUniformExpression = 64;

int expression_size(const std::vector<Value>& inputs) {
  int length = 1;
  for (const Value& input : inputs) length += expression_size(node_of(input).inputs);
  return length;
}

// Computes only along the axes on which some input varies, and broadcasts along the others.
Value add_elementwise(Op op, DType type, std::vector<Value> inputs) {
  Shape shape;
  for (const Value& input : inputs) shape = broadcast_shapes(std::move(shape), input.shape());
  if (numel(shape) == 0) return full(shape, constant(0, type));
  if (std::ranges::all_of(inputs, [](const Value& x) { return node_of(x).uniform; })) {
    for (Value& input : inputs) input.window = {};
    const bool uniform = expression_size(inputs) <= kLargestUniformExpression;
    return full(shape,
                add({.op = op, .dtype = type, .inputs = std::move(inputs), .uniform = uniform}));
  }
  for (Value& input : inputs) input = expand(std::move(input), shape);
  Shape varying = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::all_of(inputs, [&](const Value& x) { return x.window.strides[axis] == 0; })) {
      varying[axis] = 1;
    }
  }
  for (Value& input : inputs) input.window.sizes = varying;
  return expand(
      add({.op = op, .dtype = type, .shape = std::move(varying), .inputs = std::move(inputs)}),
      shape);
}

}  // namespace

Value constant(double value, DType type) {
  if (!is_float(type)) return integer_constant(static_cast<int64_t>(value), type);
  return scalar(Op::Const, type, ConstAttrs{std::bit_cast<int64_t>(value)});
}

Value integer_constant(int64_t value, DType type) {
  return scalar(Op::Const, type, ConstAttrs{value});
}

Value param(int64_t index, DType type) { return scalar(Op::Param, type, ParamAttrs{index}); }

Value size_value(Int size, DType type) {
  return cast(scalar(Op::Size, DType::I64, SizeAttrs{size}), type);
}

Value identity_of(Combine combine, DType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combine) {
    case Combine::Min:
      return is_float(type) ? constant(kInfinity, type) : integer_constant(highest(type), type);
    case Combine::Max:
      return is_float(type) ? constant(-kInfinity, type) : integer_constant(lowest(type), type);
    default: return constant(combine == Combine::Product ? 1 : 0, type);
  }
}

Value element_numbers(const Shape& shape) {
  return with_window(add({.op = Op::Iota, .dtype = DType::I64}), row_major(shape));
}

Value iota(const Shape& shape, int axis, Int start, Int step) {
  Shape line(shape.size(), 1), strides(shape.size());
  line[axis] = shape[axis];
  strides[axis] = step;
  return with_window(element_numbers({}), make_window(std::move(line), std::move(strides), start));
}

Value permute(const Value& x, const Axes& order) {
  return with_window(x, permuted(x.window, order));
}

Value transpose(const Value& x, int a, int b) {
  Axes order = all_axes(x.rank());
  std::swap(order[a], order[b]);
  return permute(x, order);
}

Value move_axis(const Value& x, int from, int to) {
  Axes order = all_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Value expand_after(Value source, int count, const Shape& shape) {
  Window& window = source.window;
  const int missing = static_cast<int>(shape.size()) - (source.rank() - count);
  require(missing >= 0);
  window.sizes.insert(window.sizes.begin() + count, missing, 1);
  window.strides.insert(window.strides.begin() + count, missing, 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Int& size = window.sizes[count + axis];
    require(size == 1 || size == shape[axis]);
    size = shape[axis];
  }
  return source;
}

Value expand(Value x, const Shape& shape) { return expand_after(std::move(x), 0, shape); }

Value slice(const Value& x, int axis, Int start, Int length, Int step) {
  Window window = x.window;
  window.offset += start * window.strides[axis];
  window.sizes[axis] = length;
  window.strides[axis] = length == 1 ? 0 : window.strides[axis] * step;
  return with_window(x, std::move(window));
}

Value unsqueeze(const Value& x, int axis) {
  Value result = x;
  result.window.sizes.insert(result.window.sizes.begin() + axis, 1);
  result.window.strides.insert(result.window.strides.begin() + axis, 0);
  return result;
}

Value squeeze(const Value& x, int axis) {
  ensure(x.size(axis) == 1, "only an axis of size 1 can be dropped");
  Value result = x;
  result.window.sizes.erase(result.window.sizes.begin() + axis);
  result.window.strides.erase(result.window.strides.begin() + axis);
  return result;
}

Value reshape(const Value& x, const Shape& shape) {
  require(numel(shape) == numel(x.shape()));
  if (numel(shape) == 0) return full(shape, constant(0, x.dtype));
  Window window = row_major(shape);
  if (auto composed = compose(window, x.window)) return with_window(x, *std::move(composed));
  return with_window(copy(x), std::move(window));
}

Shape broadcast_shapes(Shape a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Int& size = a[a.size() - b.size() + axis];
    if (b[axis] == 1) continue;
    require(size == 1 || size == b[axis]);
    size = b[axis];
  }
  return a;
}

Value elementwise(Op op, std::initializer_list<Term> terms) {
  const Term* typed = terms.begin() + (op == Op::Select ? 1 : 0);
  const Term* first = std::find_if(typed, terms.end(), [](const Term& t) { return bool(t.value); });
  ensure(first != terms.end(), "an operation on numbers alone has no dtype");
  const DType type = first->value.dtype;
  std::vector<Value> inputs;
  inputs.reserve(terms.size());
  for (const Term& term : terms) {
    inputs.push_back(term.value ? term.value : constant(term.number, type));
    ensure(inputs.back().dtype == (&term < typed ? DType::Bool : type), "operands differ in dtype");
  }
  return add_elementwise(op, kind_of(op) == OpKind::Comparison ? DType::Bool : type,
                         std::move(inputs));
}

Value copy(const Value& x) {
  return add({.op = Op::Copy, .dtype = x.dtype, .shape = x.shape(), .inputs = {x}});
}

Value in_memory(const Value& x) {
  const Node& node = node_of(x);
  return node.is_rematerialized() && node.op != Op::Param ? copy(x) : x;
}

Value cast(const Value& x, DType type) {
  require(type != DType::Opaque, "the result has a dtype that only ATen calls handle");
  return x.dtype == type ? x : add_elementwise(Op::Cast, type, {x});
}

Value as_index(const Value& x) { return is_index(x.dtype) ? x : cast(x, DType::I64); }

Value reduce(Combine combine, const Value& x, const Axes& axes) {
  Shape shape = x.shape();
  bool trivial = true;
  for (int axis : axes) {
    trivial = shape[axis] == 1 && trivial;
    shape[axis] = 1;
  }
  if (numel(x.shape()) == 0) return full(shape, identity_of(combine, x.dtype));
  if (trivial) return x;
  return add(
      {.op = Op::Reduce, .dtype = x.dtype, .shape = shape, .inputs = {x}, .combine = combine});
}

Value gather(const Value& source, const std::vector<Value>& indices) {
  const int count = static_cast<int>(indices.size());
  Shape shape(source.shape().begin() + count, source.shape().end());
  for (const Value& index : indices) shape = broadcast_shapes(shape, index.shape());
  if (numel(shape) == 0) return full(shape, constant(0, source.dtype));
  require(numel(source.shape()) != 0, "the op reads at indices from an empty tensor");
  Node node{.op = Op::Gather, .dtype = source.dtype, .shape = shape};
  node.inputs.push_back(expand_after(in_memory(source), count, shape));
  for (const Value& index : indices) node.inputs.push_back(expand(as_index(index), shape));
  return add(std::move(node));
}

Value checked(const Value& x, const Value& bad, CheckInfo info, Int bound) {
  if (numel(bad.shape()) == 0) return x;
  const Value offenders = where(bad, maximum(cast(x, DType::I64), integer_constant(kPassed + 1)),
                                integer_constant(kPassed));
  const Value offender = in_memory(amax(offenders, all_axes(offenders.rank())));
  const int64_t index = Builder::current().add_check(std::move(info));
  add({.op = Op::Check, .inputs = {offender}, .attributes = CheckAttrs{index, bound}});
  return x;
}

std::vector<Value> library_op(Op op, std::vector<Value> inputs, std::any attributes) {
  for (Value& input : inputs) input = in_memory(input);
  Node node{.op = op, .inputs = std::move(inputs), .attributes = std::move(attributes)};
  const ArrayTypes types = info_of(op).results(node);
  if (types.size() == 1) node.dtype = types[0].dtype, node.shape = types[0].shape;
  const Value whole = add(std::move(node));
  if (types.size() == 1) return {whole};
  std::vector<Value> results;
  for (const auto& [dtype, shape] : types)
    results.push_back(add({Op::Result, dtype, shape, {whole}, ResultAttrs{std::ssize(results)}}));
  return results;
}

Place scratch(const Shape& shape, DType type) {
  const Int bytes = numel(shape) * size_of(type);
  return {Builder::current().declare_buffer(kScratchBuffer, bytes), type, row_major(shape)};
}

Value finished(const Place& scratch) {
  Builder::current().freeze(scratch.node);
  return Builder::current().read(scratch);
}

}  // namespace tarry::ir
