#include "backends/cpu/schedule/narrow_indices.h"

#include <algorithm>
#include <utility>

#include "ir/error.h"

namespace tarry::cpu {
namespace {

using ir::DType;
using ir::Int;
using ir::Op;

constexpr int64_t kLargest = INT32_MAX;

// Larger numbers saturate, so that no product or sum of magnitudes overflows.
Int magnitude(Int x) {
  const Int held = max(min(x, kLargest + 1), -kLargest - 1);
  return max(held, 0 - held);
}

class Narrower {
 public:
  explicit Narrower(LoopNest& nest) : nest_(nest), old_(std::exchange(nest.code, {})) {}

  void run() {
    Int largest = 0;
    for (Instruction inst : old_) {
      // Staying wide is right for any sizes, so only the other choice needs a guard.
      Known own{.bound = bound_of(inst)};
      if (own.bound && own.bound->hint() > kLargest) own.bound.reset();
      const bool narrow = own.bound || takes_narrow_arguments(inst);
      for (size_t k = 0; k < inst.args.size(); ++k) {
        const bool is_index = inst.op == Op::Gather || (inst.op == Op::Update && k > 0);
        Known& arg = known_[inst.args[k]];
        inst.args[k] = arg.bound && (narrow || is_index) ? arg.narrow : as_given(arg);
      }
      if (own.bound) inst.dtype = DType::I32, largest = max(largest, *own.bound);
      (own.bound ? own.narrow : own.given) = add(std::move(inst));
      known_.push_back(own);
    }
    ir::ensure(largest <= kLargest, "a narrowed index does not fit");
  }

 private:
  struct Known {
    std::optional<Int> bound;  // if it has been narrowed: it lies in [-bound - 1, bound]
    int narrow = -1, given = -1;
  };

  int add(Instruction inst) {
    nest_.code.push_back(std::move(inst));
    return static_cast<int>(nest_.code.size()) - 1;
  }

  int as_given(Known& x) {
    if (x.given < 0) x.given = add({Op::Cast, DType::I64, {x.narrow}});
    return x.given;
  }

  bool takes_narrow_arguments(const Instruction& inst) const {
    return (inst.op == Op::Cast || inst.op == Op::Reduce ||
            kind_of(inst.op) == ir::OpKind::Comparison) &&
           std::ranges::all_of(inst.args, [&](int arg) { return known_[arg].bound.has_value(); });
  }

  Int reach_of(const ir::Window& window) const {
    Int reach = magnitude(window.offset);
    for (size_t loop = 0; loop < nest_.loops.size(); ++loop)
      reach = magnitude(reach + magnitude(window.strides[loop]) * magnitude(nest_.loops[loop]));
    return reach;
  }

  std::optional<Int> bound_of(const Instruction& inst) const {
    if (inst.dtype != DType::I64) return std::nullopt;
    if (inst.op == Op::Const) return magnitude(inst.bits);
    if (inst.op == Op::Iota) return reach_of(nest_.operands[inst.operand].window);
    if (inst.op == Op::Cast && old_[inst.args[0]].dtype == DType::I32) return kLargest;
    if (inst.args.empty()) return std::nullopt;
    const auto &a = known_[inst.args[inst.op == Op::Select ? 1 : 0]].bound,
               &b = known_[inst.args.back()].bound;
    if (!a || !b) return std::nullopt;
    switch (inst.op) {
      case Op::Add:
      case Op::Sub: return *a + *b + 1;
      case Op::Mul: return (*a + 1) * (*b + 1);
      case Op::Neg:
      case Op::Abs:
      case Op::Div:
      case Op::Rem: return max(*a, *b) + 1;
      case Op::Copy:
      case Op::Min:
      case Op::Max:
      case Op::Select: return max(*a, *b);
      default: return std::nullopt;
    }
  }

  LoopNest& nest_;
  const std::vector<Instruction> old_;
  std::vector<Known> known_;  // of each old instruction
};

}  // namespace

void narrow_indices(LoopNest& nest) { Narrower(nest).run(); }

}  // namespace tarry::cpu
