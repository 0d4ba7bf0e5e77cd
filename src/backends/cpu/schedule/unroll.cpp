#include "backends/cpu/schedule/unroll.h"

#include <algorithm>

namespace tarry::cpu {
namespace {

using ir::Op;

constexpr int64_t kLongestRow = 4, kLeastRows = 64;

bool is_worth_unrolling(const LoopNest& nest) {
  const ir::Int rows = nest.loops.end()[-2], length = nest.loops.back();
  // One comparison leaves one guard, so small programs still serve all their sizes.
  if (!nest.index_axes.empty() || min(kLongestRow - length, rows - kLeastRows) < 0) return false;
  // A vector of elements that lie further apart would have to be gathered.
  const auto is_near = [](const Access& operand) {
    return operand.window.strides.end()[-2] <= kLongestRow;
  };
  return length * std::ssize(nest.operands) <= kMostOperands &&
         std::ranges::all_of(nest.operands, is_near);
}

Op op_of(ir::Combine combine) {
  constexpr std::array kOps = {Op::Copy, Op::Add, Op::Mul, Op::Min, Op::Max};
  return kOps[static_cast<int>(combine)];
}

class Unroller {
 public:
  explicit Unroller(const LoopNest& nest)
      : old_(nest), new_(nest), length_(nest.loops.back().fixed()) {}

  LoopNest run() && {
    new_.loops = without_last(old_.loops, 1);
    new_.operands.clear();
    new_.code.clear();
    for (LoopNest::OuterReduction& reduction : new_.outer_reductions) reduction.operands.clear();
    new_.whole_rows = new_.transposes = false;
    new_.unrolled = true;
    for (const Instruction& inst : old_.code) {
      std::vector<int> own;
      for (int64_t column = 0; column < (varies(inst) ? length_ : 1); ++column)
        own.push_back(inst.op == Op::Reduce ? reduce(inst) : repeat(inst, column));
      copies_.push_back(std::move(own));
    }
    return std::move(new_);
  }

 private:
  // A nest has at least two loops.
  static ir::Shape without_last(ir::Shape list, ir::Int filler) {
    list.pop_back();
    if (list.size() < 2) list.insert(list.begin(), filler);
    return list;
  }

  bool varies(const Instruction& inst) const {
    if (inst.operand >= 0 && old_.operands[inst.operand].window.strides.back() != 0) return true;
    return inst.op != Op::Reduce &&
           std::ranges::any_of(inst.args, [&](int arg) { return copies_[arg].size() > 1; });
  }

  int add(Instruction inst) {
    new_.code.push_back(std::move(inst));
    return static_cast<int>(new_.code.size()) - 1;
  }

  int copy_of(int old, int64_t column) const { return copies_[old][column % copies_[old].size()]; }

  int reduce(const Instruction& inst) {
    const ir::DType wide = ir::math_type(inst.dtype);
    int total = -1;
    for (int64_t column = 0; column < length_; ++column) {
      const int term = add({Op::Cast, wide, {copy_of(inst.args[0], column)}});
      total = column == 0 ? term : add({op_of(inst.combine), wide, {total, term}});
    }
    return add({Op::Cast, inst.dtype, {total}});
  }

  int repeat(Instruction inst, int64_t column) {
    for (int& arg : inst.args) arg = copy_of(arg, column);
    if (inst.operand < 0) return add(std::move(inst));
    const int old = std::exchange(inst.operand, static_cast<int>(new_.operands.size()));
    ir::Window& window = new_.operands.emplace_back(old_.operands[old]).window;
    window = {new_.loops, without_last(window.strides, 0),
              window.offset + column * window.strides.back()};
    for (size_t i = 0; i < old_.outer_reductions.size(); ++i) {
      if (old_.outer_reductions[i].operands[0] != old) continue;
      new_.outer_reductions[i].operands.push_back(inst.operand);
      if (window.strides.back() == 0)
        inst.args[0] = add({Op::Reduce, inst.dtype, {inst.args[0]}, -1, inst.combine});
    }
    return add(std::move(inst));
  }

  const LoopNest& old_;
  LoopNest new_;
  int64_t length_;
  std::vector<std::vector<int>> copies_;  // of each old instruction: one, or one for each column
};

}  // namespace

std::optional<LoopNest> unroll_short_rows(const LoopNest& nest) {
  return is_worth_unrolling(nest) ? std::optional(Unroller(nest).run()) : std::nullopt;
}

}  // namespace tarry::cpu
