// A list of ATen calls that `torch.compile` has traced, and an interpreter that records them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

namespace tarry::aten {

// Values live in numbered registers. The first hold the input tensors, and the next the numbers,
// which are the graph's symbolic sizes and scalars.
class AtenGraph {
 public:
  // A constant, a register, or a list of those.
  struct Argument {
    c10::IValue constant = {};  // for a list, an empty one of the right type
    int source = -1;
    std::vector<Argument> items = {};
    c10::TypeKind kind = c10::TypeKind::AnyType;  // that a number in a register has to become
  };
  // Where a call enters the dispatcher. None passes autocast, whose casts the graph already has.
  enum class Level : uint8_t {
    Kernel,
    Views,  // views know their bases, and writes count in versions
    NoGrad,
    Grad
  };
  struct Node {
    c10::OperatorHandle op;
    std::vector<Argument> arguments;
    std::vector<int> results;  // one register for each tensor that it may return, or -1
    Level level;
    std::vector<int> last_uses = {};  // the registers that no later node needs
  };

  AtenGraph(int registers, std::vector<Node> nodes, std::vector<int> outputs);

  std::vector<at::Tensor> run(std::span<const at::Tensor> tensors,
                              std::span<const c10::IValue> numbers) const;

 private:
  int registers_;
  std::vector<Node> nodes_;
  std::vector<int> outputs_;
};

// What an op with a tensor parameter gets for a Python number.
at::Tensor wrap_number(const c10::Scalar& number);

}  // namespace tarry::aten
