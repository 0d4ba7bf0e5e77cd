// The language that lowerings are written in. Each function adds nodes to the current Builder.
//
// Operands broadcast as in PyTorch, and must have one dtype. Shapes that do not fit throw Declined.
#pragma once

#include <optional>
#include <span>

#include "ir/builder.h"
#include "ir/error.h"

namespace tarry::ir {

// These are the sources. All but the last two are scalars.
Value constant(double value, DType type);
Value integer_constant(int64_t value, DType type = DType::I64);
Value param(int64_t index, DType type);
Value size_value(Int size, DType type = DType::I64);
Value identity_of(Combine combine, DType type);
Value element_numbers(const Shape& shape);
// Gives start, start + step, ... along `axis`, with size 1 on the other axes of `shape`.
Value iota(const Shape& shape, int axis, Int start = 0, Int step = 1);

// These are views. They add no node, except for a reshape that strides cannot express.
Value permute(const Value& x, const Axes& order);
Value transpose(const Value& x, int a, int b);
Value move_axis(const Value& x, int from, int to);
Value expand(Value x, const Shape& shape);
inline Value full(const Shape& shape, const Value& scalar) { return expand(scalar, shape); }
Value slice(const Value& x, int axis, Int start, Int length, Int step = 1);
Value unsqueeze(const Value& x, int axis);
Value squeeze(const Value& x, int axis);
Value reshape(const Value& x, const Shape& shape);
Shape broadcast_shapes(Shape a, const Shape& b);

// A value, or a number that takes the dtype of the value beside it.
struct Term {
  Term(Value v) : value(std::move(v)) {}  // NOLINT(google-explicit-constructor)
  Term(double n) : number(n) {}           // NOLINT(google-explicit-constructor)
  Value value;
  double number = 0;
};

Value elementwise(Op op, std::initializer_list<Term> terms);
// Makes a new node with the shape of `x`, so that its elements are in row-major order.
Value copy(const Value& x);
// Copies `x` if it would otherwise be rematerialized, for a node that needs its input in memory.
Value in_memory(const Value& x);
Value cast(const Value& x, DType type);
Value as_index(const Value& x);
// Converts half types to float32, and leaves others as they are.
inline Value widen(const Value& x) { return cast(x, math_type(x.dtype)); }

#define TARRY_UNARY(op, name, ...) \
  inline Value name(const Value& x) { return elementwise(Op::op, {x}); }
TARRY_MATH_OPS(TARRY_UNARY)
TARRY_UNARY(Neg, operator-)
TARRY_UNARY(Abs, abs)
#undef TARRY_UNARY

#define TARRY_BINARY(op, name) \
  inline Value name(const Term& a, const Term& b) { return elementwise(Op::op, {a, b}); }
TARRY_BINARY(Add, operator+)
TARRY_BINARY(Sub, operator-)
TARRY_BINARY(Mul, operator*)
TARRY_BINARY(Div, operator/)  // integers round toward zero, and x / 0 is some number
TARRY_BINARY(Rem, operator%)
TARRY_BINARY(And, operator&)
TARRY_BINARY(Or, operator|)
TARRY_BINARY(Xor, operator^)
TARRY_BINARY(Shl, operator<<)
TARRY_BINARY(Shr, operator>>)
TARRY_BINARY(Eq, operator==)
TARRY_BINARY(Ne, operator!=)
TARRY_BINARY(Lt, operator<)
TARRY_BINARY(Le, operator<=)
TARRY_BINARY(Pow, pow)
TARRY_BINARY(Atan2, atan2)
TARRY_BINARY(CopySign, copysign)
TARRY_BINARY(Min, minimum)
TARRY_BINARY(Max, maximum)
#undef TARRY_BINARY

inline Value operator>(const Term& a, const Term& b) { return b < a; }
inline Value operator>=(const Term& a, const Term& b) { return b <= a; }
inline Value operator~(const Value& x) { return x ^ (x.dtype == DType::Bool ? 1 : -1); }
inline Value isnan(const Value& x) { return elementwise(Op::Ne, {x, x}); }
inline Value fma(const Term& a, const Term& b, const Term& c) {
  return elementwise(Op::Fma, {a, b, c});
}
inline Value where(const Value& condition, const Term& a, const Term& b) {
  return elementwise(Op::Select, {condition, a, b});
}

// These keep the reduced axes, with size 1.
Value reduce(Combine combine, const Value& x, const Axes& axes);
inline Value sum(const Value& x, const Axes& axes) { return reduce(Combine::Sum, x, axes); }
inline Value amax(const Value& x, const Axes& axes) { return reduce(Combine::Max, x, axes); }
inline Value amin(const Value& x, const Axes& axes) { return reduce(Combine::Min, x, axes); }

// `indices` pick along the leading axes of `source`, and broadcast against its other axes.
Value gather(const Value& source, const std::vector<Value>& indices);
// Keeps the first `count` axes of `source`, and expands the others to `shape`.
Value expand_after(Value source, int count, const Shape& shape);
// Gives `x`, and fails the op if `bad` holds anywhere. The error shows an element of `x` where it
// does. The op's other nodes may run all the same, so they must be safe on any data.
Value checked(const Value& x, const Value& bad, CheckInfo info, Int bound = 0);

// Adds an op from library/, and returns one value for each result of its shape rule.
std::vector<Value> library_op(Op op, std::vector<Value> inputs, std::any attributes = {});

// Declares a temporary buffer. `finished` reads it once all of it has been written.
Place scratch(const Shape& shape, DType type);
Value finished(const Place& scratch);

}  // namespace tarry::ir
