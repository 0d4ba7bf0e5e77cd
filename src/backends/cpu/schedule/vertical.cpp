#include "backends/cpu/schedule/vertical.h"

#include <algorithm>

namespace tarry::cpu {
namespace {

using ir::Op;

// A block of longer rows would be read too far out of the order of memory.
constexpr int64_t kNarrowBlock = 63, kLeastRows = 16, kLeastElements = 1 << 16;

// One comparison leaves one guard, so other programs still serve all their sizes.
bool has_rows_within(const LoopNest& nest, int64_t length, int64_t rows = kLeastRows) {
  return min(min(length - nest.loops.back(), nest.loops.end()[-2] - rows),
             ir::numel(nest.loops) - kLeastElements) >= 0;
}

// The longest rows for which a vertical kernel saves more than its transposed tiles cost.
int64_t longest_vertical_row(const LoopNest& nest, int64_t tiles) {
  if (tiles == 0) return kLongestVerticalRow;
  return std::ranges::count(nest.code, Op::Reduce, &Instruction::op) > 1 ? 24 : 12 / tiles;
}

// Gives each lane a row of its own, so that no reduction crosses the lanes, and what is computed
// once for a row is vectorised too. Operands that lie along the rows go through transposed tiles.
void turn_rows(LoopNest& nest, const NewStorage& new_storage, std::vector<LoopNest>& before) {
  if (!nest.whole_rows || nest.vertical || !nest.outer_reductions.empty() ||
      !nest.index_axes.empty() || !nest.packed.empty())
    return;
  if (!has_rows_within(nest, kLongestVerticalRow)) return;
  int64_t tiles = 0;
  for (const Instruction& inst : nest.code) {
    if (inst.operand < 0 || inst.op == Op::Iota || is_worth_transposing(nest, inst)) continue;
    const Access& operand = nest.operands[inst.operand];
    const ir::Shape& strides = operand.window.strides;
    if (strides.back() == 0 || strides.end()[-2] <= 1) continue;
    if (strides.back() != 1 || ir::size_of(operand.dtype) != 4) return;
    ++tiles;
  }
  if (!has_rows_within(nest, longest_vertical_row(nest, tiles))) return;
  transpose_reused_operands(nest, new_storage, before);
  const auto exchange = [](ir::Shape& list) { std::swap(list.back(), list.end()[-2]); };
  exchange(nest.loops);
  for (Access& operand : nest.operands) {
    exchange(operand.window.strides);
    operand.window.sizes = nest.loops;
  }
  nest.vertical = true, nest.transposes = tiles > 0;
}

// Each row would wait for the last one's partial results to come back from memory. So a vertical
// kernel combines a block of rows first.
void reduce_in_registers(LoopNest& nest) {
  const auto runs_down_the_columns = [&](const LoopNest::OuterReduction& reduction) {
    const ir::Shape& strides = nest.operands[reduction.operands[0]].window.strides;
    return strides.back() != 0 && strides.end()[-2] == 0;
  };
  if (nest.outer_reductions.empty() || nest.whole_rows || nest.transposes || nest.unrolled ||
      !std::ranges::all_of(nest.outer_reductions, runs_down_the_columns) ||
      !has_rows_within(nest, kNarrowBlock))
    return;
  nest.vertical = true;
  for (const LoopNest::OuterReduction& reduction : nest.outer_reductions) {
    // The Cast before the Update becomes a Reduce, which widens too.
    Instruction& term = nest.code[nest.update_of(reduction).args[0]];
    term.op = Op::Reduce, term.combine = reduction.combine;
  }
}

// Padding, pooling and resampling pick the same positions in each row. With the rows as the inner
// loop, those are worked out once for a block of them.
void gather_down_the_columns(LoopNest& nest) {
  const auto scatters = [](const Instruction& inst) {
    return inst.op == Op::Update && inst.args.size() > 1;
  };
  if (nest.outer_reductions.empty() && !nest.whole_rows && !nest.transposes &&
      nest.picks_each_element() && std::ranges::none_of(nest.code, scatters) &&
      has_rows_within(nest, kNarrowBlock, 4))
    nest.vertical = true;
}

}  // namespace

void make_vertical(LoopNest& nest, const NewStorage& new_storage, std::vector<LoopNest>& before) {
  turn_rows(nest, new_storage, before);
  reduce_in_registers(nest);
  gather_down_the_columns(nest);
}

}  // namespace tarry::cpu
