// A loop runs a graph, its *body*, a number of times that is a size. So one program serves all
// lengths of a sequence. The body sees the node's inputs and results as row-major buffers, and has
// no checks or calls.
#pragma once

#include <memory>

#include "ir/expr.h"

namespace tarry::ir {

// What one of a body's buffers stands for.
struct LoopPort {
  enum class Role : uint8_t {
    Invariant,  // all of an input
    Slice,      // the round's part of an input, along its first axis
    Carry,      // an input at first, and then what the last round wrote to the port after this one
    Next,       // the carry for the next round; the last of them is a result
    Stacked,    // the round's part of a result, along its first axis
  };

  bool is_input() const { return role < Role::Next; }
  Int bytes() const { return numel(shape) * size_of(dtype); }

  Role role;
  int index;  // among the node's inputs, or its results
  DType dtype;
  Shape shape;  // in one round
};

struct LoopAttrs {
  void print(std::ostream& out, const Node&) const;

  std::shared_ptr<const Graph> body;
  std::vector<LoopPort> ports;  // by the slots of the body's buffers
  Int rounds;                   // at least 1
  bool reverse;                 // the first round takes the last parts
};

ArrayTypes loop_results(const Node& node);
int64_t loop_work(const Node& node);

// It has no reference, because the interpreter runs the body itself.
inline const Op kLoop = define_library_op({.name = "loop",
                                           .attributes = kAttributes<LoopAttrs>,
                                           .results = loop_results,
                                           .work = loop_work});

// Builds a loop. Until `finish`, expressions add their nodes to the body. Values from outside may
// enter it only through the first three functions.
class Loop {
 public:
  struct Carry {
    Value value;
    Place next;
  };

  Loop(Int rounds, bool reverse);

  Value invariant(const Value& x);
  Value slice(const Value& x);
  // The body must write all of the places that these two return.
  Carry carry(const Value& initial);
  Place stacked(const Shape& shape, DType dtype);

  // Adds the node to the enclosing graph.
  void finish();
  // After that, gives the last value of a carry's place, or all rounds' values of a stacked one.
  Value result(const Place& place) const;

 private:
  Place add_port(LoopPort::Role role, size_t index, const Shape& shape, DType dtype);
  Value add_input(LoopPort::Role role, const Value& x, const Shape& shape);
  Place add_output(LoopPort::Role role, const Shape& shape, DType dtype);

  std::optional<Builder> body_;
  LoopAttrs attributes_;
  std::vector<Value> inputs_, results_;
  std::vector<NodeId> outputs_;  // the body's buffer for each result
};

}  // namespace tarry::ir
