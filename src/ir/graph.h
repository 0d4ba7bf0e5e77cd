// The IR: a list of nodes, each after the nodes that it reads.
//
// There are no view nodes; every edge carries a window instead. Most nodes are *values*: arrays
// without a layout, whose elements a window numbers row by row. The others are *versions*: the
// contents of a buffer between two writes, which a window addresses as PyTorch's strides do. All
// readers of a version come before the node that overwrites it, so a back end may write in place.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/dtype.h"
#include "ir/window.h"

namespace tarry::ir {

// Functions that are named as in the C library, and mean the same.
// clang-format off
#define TARRY_MATH_OPS(X)                                     \
  X(Exp, exp) X(Expm1, expm1)                                 \
  X(Log, log) X(Log1p, log1p) X(Log2, log2) X(Log10, log10)   \
  X(Sin, sin) X(Cos, cos) X(Tan, tan)                         \
  X(Asin, asin) X(Acos, acos) X(Atan, atan)                   \
  X(Sinh, sinh) X(Cosh, cosh) X(Tanh, tanh)                   \
  X(Asinh, asinh) X(Acosh, acosh) X(Atanh, atanh)             \
  X(Erf, erf) X(Erfc, erfc) X(Sqrt, sqrt)                     \
  X(Floor, floor) X(Ceil, ceil) X(Trunc, trunc) X(Round, nearbyint)

#define TARRY_OPS(X)                                                                              \
  X(Buffer, buffer)   /* first version of the trace's buffer `index`, or of a scratch buffer */   \
  X(Update, update)   /* (version, value, indices...): writes to a window; addressed as Gather */ \
  X(Call, call)       /* (versions...): the trace's record `index`, run by its library kernel */  \
  X(Result, result)   /* (node): its result `index`; of a Call, the next version of that input */ \
  X(Check, check)     /* (offender): the program's check `index` fails unless that is kPassed */  \
  X(Const, const)     /* `index` or `real`, by dtype */                                           \
  X(Param, param)     /* the launch's scalar `index` */                                           \
  X(Size, size)       /* `params[0]` */                                                           \
  X(Iota, iota)       /* an endless array in which each element is its own number */              \
  X(Copy, copy) X(Cast, cast) X(Neg, neg) X(Abs, abs)                                             \
  TARRY_MATH_OPS(X)                                                                               \
  X(Add, add) X(Sub, sub) X(Mul, mul) X(Div, div) X(Rem, fmod) X(Pow, pow) X(Atan2, atan2)        \
  X(CopySign, copysign) X(Min, min) X(Max, max) X(And, and) X(Or, or) X(Xor, xor)                 \
  X(Shl, shl) X(Shr, shr) X(Eq, eq) X(Ne, ne) X(Lt, lt) X(Le, le) X(Select, select) X(Fma, fma)   \
  X(Philox, philox)   /* (counter, key): 64 random bits, by Philox 2x32 with ten rounds */        \
  X(Gather, gather)   /* (source, indices...): they pick along its first axes, and are clamped */ \
  X(Reduce, reduce)   /* (value): combines along the axes at which the node's shape has a 1 */    \
  X(Scan, scan)       /* (value): running sums or products along the last axis */                 \
  X(Matmul, matmul)   /* ([batch, m, k], [batch, k, n]) */                                        \
  X(Conv, conv)                       /* (input, weight); see ConvParam */                    \
  X(ConvInputGrad, conv_input_grad)   /* (grad, weight) */                                        \
  X(ConvWeightGrad, conv_weight_grad) /* (grad, input) */                                         \
  X(Attention, attention)             /* inputs as in AttentionInput; `index` if causal */        \
  X(AttentionGrad, attention_grad)
// clang-format on

enum class Op : uint8_t {
#define TARRY_ENUMERATOR(op, name) op,
  TARRY_OPS(TARRY_ENUMERATOR)
#undef TARRY_ENUMERATOR
};

std::string_view name_of(Op op);
constexpr bool is_elementwise(Op op) { return op >= Op::Copy && op <= Op::Philox; }

// How a Reduce, Scan or Update joins two elements. Min and Max let NaN through.
enum class Combine : uint8_t { Assign, Sum, Product, Min, Max };

// The `params` of the three convolutions, whose `index` is 1 if they are depthwise.
enum ConvParam : uint8_t { kStrideH, kStrideW, kPadH, kPadW, kDilationH, kDilationW };

// Attention has the first eight, and gives the output and each row's log-sum-exp; its gradient has
// all, and gives those of query, key and value. Arrays are [batch, head, position, feature].
enum AttentionInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kBias,
  kScale,
  kDropout,
  kDropoutKey,
  kDropoutCounter,
  kOutput,
  kLogSumExp,
  kOutputGrad
};

using NodeId = int32_t;
constexpr NodeId kNone = -1;
constexpr int64_t kPassed = INT64_MIN;

// An edge: some elements of a node, arranged as an array.
struct Value {
  NodeId node = kNone;
  DType dtype = DType::Opaque;
  Window window;

  explicit operator bool() const { return node != kNone; }
  const Shape& shape() const { return window.sizes; }
  int rank() const { return window.rank(); }
  Int size(int axis) const { return window.sizes[axis < 0 ? axis + rank() : axis]; }
};

struct Node {
  Op op;
  DType dtype = DType::Opaque;
  Shape shape = {};  // of a Buffer, its bytes; of an Update, that of the value
  std::vector<Value> inputs = {};
  int64_t index = 0;
  double real = 0;
  Shape params = {};
  Combine combine = Combine::Assign;
  NodeId buffer = kNone;  // for a version, the Buffer that it descends from
  NodeId after = kNone;   // it waits for the Checks and Calls up to this one, which may fail
  int32_t condition = 0;  // of an Update: the program's condition on which it is skipped
  int32_t record = -1;    // of the trace: the op that it is a part of
  bool uniform = false;   // a scalar that depends on no buffer
  bool whole = false;     // an Update that leaves nothing of the old contents

  bool is_version() const { return buffer != kNone; }
  bool may_fail() const { return op == Op::Check || op == Op::Call; }
};

// What a failed Check reports. "{}" stands for the offender, and a second one for `params[0]`.
struct CheckInfo {
  enum class Error : uint8_t { Index, Runtime } error;
  std::string message;
};

constexpr int64_t kScratchBuffer = -1;

struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> outputs;  // the last version of each buffer that outlives the program
  std::vector<CheckInfo> checks;
  // Each lists records in order. A write with that condition is skipped if one of them fails.
  std::vector<std::vector<int>> conditions = {{}};

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
};

// Throws an InternalError that names the first node to break a rule of the IR.
void verify(const Graph& graph);
std::string to_string(const Graph& graph);

}  // namespace tarry::ir
