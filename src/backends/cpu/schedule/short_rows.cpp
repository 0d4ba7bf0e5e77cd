#include "backends/cpu/schedule/short_rows.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/schedule/vertical.h"

namespace tarry::cpu {
namespace {

using ir::Op;

// Each length gets a kernel of its own, so longer rows must come with more work.
constexpr int64_t kTinyRow = kWidestSpacing, kLeastTinyRows = 64, kShortRow = 16,
                  kLeastElements = 1 << 16;
constexpr int64_t kLeastRows = 16, kMostInstructions = 512;

// One comparison leaves one guard, so other programs still serve all their sizes.
bool has_short_rows(const LoopNest& nest) {
  const ir::Int length = nest.loops.back(), elements = ir::numel(nest.loops);
  return max(min(kTinyRow - length, elements - kLeastTinyRows * length),
             min(kShortRow - length, elements - kLeastElements)) >= 0;
}

bool can_unroll(const LoopNest& nest) {
  // Gathering one element for each row costs no more than loading it in each row did.
  const auto is_near = [&](const Instruction& inst) {
    if (inst.operand < 0 || inst.op == Op::Iota || is_worth_transposing(nest, inst)) return true;
    const ir::Shape& strides = nest.operands[inst.operand].window.strides;
    return strides.end()[-2] <= kWidestSpacing || (inst.op == Op::Buffer && strides.back() == 0);
  };
  const ir::Int length = nest.loops.back();
  return !nest.vertical && nest.index_axes.empty() &&
         nest.loops.end()[-2] >= min(kLeastRows, 2 * length) &&
         length * std::ssize(nest.operands) <= kMostOperands &&
         length * std::ssize(nest.code) <= kMostInstructions &&
         std::ranges::all_of(nest.code, is_near);
}

// Unrolling may leave outer reductions that are complete after each of the new rows.
void store_complete_reductions(LoopNest& nest) {
  const auto is_complete = [&](const LoopNest::OuterReduction& reduction) {
    const ir::Shape& strides = nest.operands[reduction.operands[0]].window.strides;
    return reduction.operands.size() == 1 && strides.back() == 0 &&
           std::ranges::count(strides, ir::Int(0)) == 1;
  };
  if (nest.outer_reductions.empty() || !std::ranges::all_of(nest.outer_reductions, is_complete))
    return;
  for (const LoopNest::OuterReduction& reduction : std::exchange(nest.outer_reductions, {})) {
    Instruction& store = nest.update_of(reduction);
    Access& operand = nest.operands[store.operand];
    store.combine = ir::Combine::Assign;
    store.dtype = nest.code[store.args[0]].dtype = operand.dtype = reduction.result.dtype;
    operand.window.offset += reduction.result.window.offset;
  }
  nest.whole_rows = true;
}

void narrow_vectors(LoopNest& nest) {
  if (!nest.transposes && nest.picks_each_element() && nest.loops.back() <= kTinyRow)
    nest.lanes = 1;
  while (nest.lanes > kTinyRow && nest.loops.back() <= nest.lanes / 2) nest.lanes /= 2;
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

  bool is_packed(const Instruction& inst) const {
    const ir::Shape& strides = old_.operands[inst.operand].window.strides;
    return inst.op != Op::Iota && inst.combine == ir::Combine::Assign && strides.back() == 1 &&
           strides.end()[-2] == length_;
  }

  int repeat(Instruction inst, int64_t column) {
    for (int& arg : inst.args) arg = copy_of(arg, column);
    if (inst.operand < 0) return add(std::move(inst));
    const bool packed = is_packed(inst);
    const int old = std::exchange(inst.operand, static_cast<int>(new_.operands.size()));
    if (packed && column > 0) {
      --inst.operand, inst.bits = column;
      return add(std::move(inst));
    }
    if (packed) new_.packed.push_back(inst.operand);
    ir::Window& window = new_.operands.emplace_back(old_.operands[old]).window;
    window = {new_.loops, without_last(window.strides, 0),
              window.offset + column * window.strides.back()};
    for (size_t i = 0; i < old_.outer_reductions.size(); ++i) {
      if (old_.outer_reductions[i].operands[0] != old) continue;
      new_.outer_reductions[i].operands.push_back(inst.operand);
      // The Cast before the Update becomes a Reduce along the new rows, which widens too.
      Instruction& term = new_.code[inst.args[0]];
      if (window.strides.back() == 0) term.op = Op::Reduce, term.combine = inst.combine;
    }
    return add(std::move(inst));
  }

  const LoopNest& old_;
  LoopNest new_;
  int64_t length_;
  std::vector<std::vector<int>> copies_;  // of each old instruction: one, or one for each column
};

}  // namespace

std::vector<LoopNest> vectorize_short_rows(LoopNest nest, const NewStorage& new_storage) {
  std::vector<LoopNest> nests;
  const bool is_short = has_short_rows(nest);
  if (is_short && can_unroll(nest)) {
    transpose_reused_operands(nest, new_storage, nests);
    nest = Unroller(nest).run();
    store_complete_reductions(nest);
  }
  make_vertical(nest, new_storage, nests);
  if (is_short && !nest.unrolled) narrow_vectors(nest);
  nests.push_back(std::move(nest));
  return nests;
}

}  // namespace tarry::cpu
