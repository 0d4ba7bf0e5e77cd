// The IR: a list of nodes, each after the nodes that it reads.
//
// There are no view nodes; every edge carries a window instead. Most nodes are *values*: arrays
// without a layout, whose elements a window numbers row by row. The others are *versions*: the
// contents of a buffer between two writes, which a window addresses as PyTorch's strides do. All
// readers of a version come before the node that overwrites it, so a back end may write in place.
#pragma once

#include <bit>
#include <ostream>
#include <string>

#include "ir/op.h"

namespace tarry::ir {

// How a Reduce or an Update joins two elements. Min and Max propagate NaN.
enum class Combine : uint8_t { Assign, Sum, Product, Min, Max };

constexpr std::string_view name_of(Combine combine) {
  return std::array{"", ".sum", ".product", ".min", ".max"}[static_cast<int>(combine)];
}

// The elementwise op that does the same, for any but Assign.
constexpr Op op_of(Combine combine) {
  return std::array{Op::Copy, Op::Add, Op::Mul, Op::Min, Op::Max}[static_cast<int>(combine)];
}

// How far an accelerator may round the float32 operands of a product. High is TF32 or the like.
enum class Precision : uint8_t { Highest, High, Medium };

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
  std::any attributes = {};  // of the type in the op's row; up to eight bytes need no allocation
  Combine combine = Combine::Assign;
  Precision precision = Precision::Highest;
  NodeId buffer = kNone;  // for a version, the Buffer that it descends from
  NodeId after = kNone;   // it waits for the Checks and Calls up to this one, which may fail
  int32_t condition = 0;  // of an Update: the program's condition on which it is skipped
  int32_t record = -1;    // the recorded op that it belongs to
  bool uniform = false;   // a scalar that depends on no buffer
  bool whole = false;     // an Update that leaves nothing of the old contents

  template <typename Attrs>
  const Attrs& as() const {
    return std::any_cast<const Attrs&>(attributes);
  }
  // These are short for the attributes of a Buffer and of a Result.
  int64_t slot() const;
  int64_t result_number() const;

  bool is_version() const { return buffer != kNone; }
  bool may_fail() const { return kind_of(op) == OpKind::Effect; }
  // Such a node is never stored. Each kernel or segment that reads it computes it again.
  bool is_rematerialized() const { return uniform || op == Op::Iota; }
};

// A type of attributes is a struct that can print itself.
template <typename Attrs>
constexpr AttributeType kAttributes = {
    [](const std::any& attributes) { return std::any_cast<Attrs>(&attributes) != nullptr; },
    [](std::ostream& out, const Node& node) { node.as<Attrs>().print(out, node); }};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

constexpr int64_t kScratchBuffer = -1;

struct BufferAttrs {
  void print(std::ostream& out, const Node&) const { out << ' ' << slot; }
  int64_t slot;  // among the program's buffers, or kScratchBuffer
};

struct CallAttrs {
  void print(std::ostream& out, const Node&) const { out << ' ' << record; }
  int64_t record;
};

struct CheckAttrs {
  void print(std::ostream& out, const Node&) const { out << ' ' << check << ' ' << Shape{bound}; }
  int64_t check;  // in `Graph::checks`
  Int bound;      // for its message
};

struct ResultAttrs {
  void print(std::ostream& out, const Node&) const { out << ' ' << number; }
  int64_t number;
};

struct ConstAttrs {
  void print(std::ostream& out, const Node& node) const {
    is_float(node.dtype) ? out << ' ' << real() : out << ' ' << bits;
  }
  double real() const { return std::bit_cast<double>(bits); }
  int64_t bits;  // an integer, or the bits of a double if the dtype is a float
};

struct ParamAttrs {
  void print(std::ostream& out, const Node&) const { out << ' ' << scalar; }
  int64_t scalar;  // among those of the launch
};

struct SizeAttrs {
  void print(std::ostream& out, const Node&) const { out << ' ' << Shape{size}; }
  Int size;
};

inline int64_t Node::slot() const { return as<BufferAttrs>().slot; }
inline int64_t Node::result_number() const { return as<ResultAttrs>().number; }

// What a failed Check reports. "{}" stands for the offender, and a second one for the bound.
struct CheckInfo {
  enum class Error : uint8_t { Index, Runtime } error;
  std::string message;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> outputs;  // the last version of each buffer that outlives the program
  std::vector<CheckInfo> checks;
  // Each lists records in order. A write with that condition is skipped if one of them fails.
  std::vector<std::vector<int>> conditions = {{}};

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  // The node itself if it has a single result, or else the Results that follow it.
  std::vector<NodeId> results_of(NodeId id) const;
};

// Throws an InternalError that names the first node to break a rule of the IR.
void verify(const Graph& graph);
std::string to_string(const Graph& graph);

}  // namespace tarry::ir
