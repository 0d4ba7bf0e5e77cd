// The table of ops. A row gives an op's name, its kind, the type of its attributes and its shape
// rule. The primitives' rows are below, and each header in library/ adds those of its ops.
#pragma once

#include <any>
#include <array>
#include <iosfwd>
#include <map>

#include "ir/dtype.h"
#include "ir/window.h"

namespace tarry::ir {

// The functions of the C library, under the same names and with the same meaning.
// clang-format off
#define TARRY_MATH_OPS(X)                                                                         \
  X(Exp, exp, Function) X(Exp2, exp2, Function) X(Expm1, expm1, Function) X(Sqrt, sqrt, Function) \
  X(Log, log, Function) X(Log1p, log1p, Function) X(Log2, log2, Function)                         \
  X(Log10, log10, Function) X(Erf, erf, Function) X(Erfc, erfc, Function)                         \
  X(Sin, sin, Function) X(Cos, cos, Function) X(Tan, tan, Function)                               \
  X(Asin, asin, Function) X(Acos, acos, Function) X(Atan, atan, Function)                         \
  X(Sinh, sinh, Function) X(Cosh, cosh, Function) X(Tanh, tanh, Function)                         \
  X(Asinh, asinh, Function) X(Acosh, acosh, Function) X(Atanh, atanh, Function)                   \
  X(Floor, floor, Arithmetic) X(Ceil, ceil, Arithmetic) X(Trunc, trunc, Arithmetic)               \
  X(Round, nearbyint, Arithmetic)

// X(op, name, kind, attributes, shape rule). By default an op has no attributes, and its inputs
// have its own shape. The attributes are in graph.h, and the rules in op.cpp.
#define TARRY_PRIMITIVES(X)                                                                       \
  /* The first version of a buffer. */                                                            \
  X(Buffer, buffer, Version, kAttributes<BufferAttrs>)                                            \
  /* (version, value, indices...) writes to a window, which it addresses as Gather does. */       \
  X(Update, update, Version, {}, indexed_shapes<2>)                                               \
  /* (versions...) runs PyTorch's own kernel. */                                                  \
  X(Call, call, Effect, kAttributes<CallAttrs>, any_shapes)                                       \
  /* (offender) fails unless its input is kPassed. */                                             \
  X(Check, check, Effect, kAttributes<CheckAttrs>, any_shapes)                                    \
  /* (node) is one of several results. That of a Call is the next version of an input. */         \
  X(Result, result, Projection, kAttributes<ResultAttrs>)                                         \
  X(Const, const, Source, kAttributes<ConstAttrs>)                                                \
  X(Param, param, Source, kAttributes<ParamAttrs>)                                                \
  X(Size, size, Source, kAttributes<SizeAttrs>)                                                   \
  /* An endless array in which each element is its own index. */                                  \
  X(Iota, iota, Source)                                                                           \
  X(Copy, copy, Arithmetic) X(Cast, cast, Arithmetic) X(Select, select, Arithmetic)               \
  X(Neg, neg, Arithmetic) X(Abs, abs, Arithmetic) X(CopySign, copysign, Arithmetic)               \
  X(Add, add, Arithmetic) X(Sub, sub, Arithmetic) X(Mul, mul, Arithmetic)                         \
  X(Div, div, Arithmetic) X(Rem, fmod, Arithmetic) X(Fma, fma, Arithmetic)                        \
  X(Pow, pow, Arithmetic) X(Atan2, atan2, Arithmetic)                                             \
  X(Min, min, Arithmetic) X(Max, max, Arithmetic) X(Shl, shl, Arithmetic) X(Shr, shr, Arithmetic) \
  X(And, and, Arithmetic) X(Or, or, Arithmetic) X(Xor, xor, Arithmetic)                           \
  X(Eq, eq, Comparison) X(Ne, ne, Comparison) X(Lt, lt, Comparison) X(Le, le, Comparison)         \
  TARRY_MATH_OPS(X)                                                                               \
  /* (counter, key) gives 64 random bits, by Philox 2x32 with ten rounds. */                      \
  X(Philox, philox, Arithmetic)                                                                   \
  /* (source, indices...) picks along the first axes of the source. Indices are clamped. */       \
  X(Gather, gather, Indexing, {}, indexed_shapes<1>)                                              \
  /* (value) combines along the axes at which the node's shape has a 1. */                        \
  X(Reduce, reduce, Reduction, {}, reduced_shapes)
// clang-format on

// Library ops have the values after these.
enum class Op : uint8_t {
#define TARRY_ENUMERATOR(op, ...) op,
  TARRY_PRIMITIVES(TARRY_ENUMERATOR)
#undef TARRY_ENUMERATOR
};

enum class OpKind : uint8_t {
  Source,      // has no inputs
  Version,     // gives the contents of a buffer
  Effect,      // may fail, so it runs even if nothing reads it
  Projection,  // selects one result of another node
  Arithmetic,  // elementwise
  Function,    // elementwise, and much slower than an addition
  Comparison,  // elementwise, with a boolean result
  Indexing,
  Reduction,
  Library,  // has a hand-written kernel in each back end
};

struct Node;
struct Reference;

struct ArrayType {
  DType dtype;
  Shape shape;
};
using ArrayTypes = std::vector<ArrayType>;

// The type of `Node::attributes`, as the verifier and the printer need it. See kAttributes.
struct AttributeType {
  bool (*matches)(const std::any&) = nullptr;
  void (*print)(std::ostream&, const Node&) = nullptr;
};

const char* same_shapes(const Node& node);

struct OpInfo {
  std::string_view name = {};
  OpKind kind = OpKind::Library;
  AttributeType attributes = {};
  // A primitive is given its shape. Its rule returns what is wrong with that shape, or null.
  const char* (*check_shapes)(const Node&) = same_shapes;

  // A library op has the rest instead. Its shape rule computes the types of its results.
  ArrayTypes (*results)(const Node&) = nullptr;
  // Estimates its time, in units of one elementwise op on one element. The default is the number of
  // elements of the result.
  int64_t (*work)(const Node&) = nullptr;
  // Its meaning, for the interpreter.
  void (*reference)(Reference&) = nullptr;
};

// Rows are added only while the library is loaded, so reading them needs no lock.
extern std::array<OpInfo, 256> op_table;
Op define_library_op(const OpInfo& info);

inline const OpInfo& info_of(Op op) { return op_table[static_cast<uint8_t>(op)]; }
inline std::string_view name_of(Op op) { return info_of(op).name; }
inline OpKind kind_of(Op op) { return info_of(op).kind; }
inline bool is_library(Op op) { return kind_of(op) == OpKind::Library; }
inline bool is_elementwise(Op op) {
  const OpKind kind = kind_of(op);
  return kind == OpKind::Arithmetic || kind == OpKind::Function || kind == OpKind::Comparison;
}
// As `OpInfo::work`, for any op. It leaves no guard.
int64_t work_of(const Node& node);

// A back end's entries for ops. Each file adds its own by defining a constant of this type.
template <typename Entry>
class OpRegistry {
 public:
  OpRegistry(std::initializer_list<Entry> entries) {
    for (const Entry& entry : entries) all().emplace(entry.op, entry);
  }

  static const Entry* find(Op op) {
    const auto found = all().find(op);
    return found != all().end() ? &found->second : nullptr;
  }

 private:
  // It is never destroyed, as another thread may still compile while the process exits.
  static auto& all() {
    static auto* const entries = new std::map<Op, Entry>();
    return *entries;
  }
};

}  // namespace tarry::ir
