#include "backends/cpu/schedule/short_rows.h"

#include <algorithm>

namespace tarry::cpu {
namespace {

using ir::Op;

// Each length gets a kernel of its own, so longer rows must come with more work.
constexpr int64_t kTinyRow = kWidestSpacing, kLeastTinyRows = 64, kShortRow = 16,
                  kLeastElements = 1 << 16;
constexpr int64_t kLeastRows = 16, kMostInstructions = 512, kNarrowBlock = 63;
// An operand is copied only if each of its elements is read this often.
constexpr int64_t kLeastReuse = 16;

// One comparison leaves one guard, so other programs still serve all their sizes.
bool has_short_rows(const LoopNest& nest) {
  const ir::Int length = nest.loops.back(), elements = ir::numel(nest.loops);
  return max(min(kTinyRow - length, elements - kLeastTinyRows * length),
             min(kShortRow - length, elements - kLeastElements)) >= 0;
}

bool has_rows_within(const LoopNest& nest, int64_t length, int64_t rows = kLeastRows) {
  return min(min(length - nest.loops.back(), nest.loops.end()[-2] - rows),
             ir::numel(nest.loops) - kLeastElements) >= 0;
}

bool is_worth_transposing(const LoopNest& nest, const Instruction& inst) {
  if (inst.op != Op::Buffer) return false;
  const ir::Shape& strides = nest.operands[inst.operand].window.strides;
  if (strides.end()[-2] <= 1) return false;
  ir::Int reuse = 1;
  for (size_t loop = 0; loop + 2 < strides.size(); ++loop) {
    if (strides[loop] == 0) reuse *= nest.loops[loop];
  }
  return reuse >= kLeastReuse;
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

Instruction& update_of(LoopNest& nest, const LoopNest::OuterReduction& reduction) {
  return *std::ranges::find(nest.code, reduction.operands[0], &Instruction::operand);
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
    Instruction& store = update_of(nest, reduction);
    Access& operand = nest.operands[store.operand];
    store.combine = ir::Combine::Assign;
    store.dtype = nest.code[store.args[0]].dtype = operand.dtype = reduction.result.dtype;
    operand.window.offset += reduction.result.window.offset;
  }
  nest.whole_rows = true;
}

// The longest rows for which a vertical kernel saves more than its transposed tiles cost.
int64_t longest_vertical_row(const LoopNest& nest, int64_t tiles) {
  if (tiles == 0) return kLongestVerticalRow;
  return std::ranges::count(nest.code, Op::Reduce, &Instruction::op) > 1 ? 24 : 12 / tiles;
}

// Returns a nest that copies the operand with its last two loops exchanged. `operand` then refers
// to that copy.
LoopNest transpose_operand(Access& operand, const NewStorage& new_storage) {
  const int rank = operand.window.rank();
  ir::Shape sizes = operand.window.sizes;
  for (int loop = 0; loop < rank; ++loop) {
    if (operand.window.strides[loop] == 0) sizes[loop] = 1;
  }
  ir::Axes order = ir::all_axes(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  const ir::Window layout = ir::laid_out(sizes, order);
  const int storage = new_storage(ir::numel(sizes) * ir::size_of(operand.dtype));
  LoopNest copy{ir::permuted(layout, order).sizes,
                {{operand.storage, operand.dtype, ir::permuted(operand.window, order)},
                 {storage, operand.dtype, ir::permuted(layout, order)}},
                {{Op::Buffer, operand.dtype, {}, 0}, {Op::Update, operand.dtype, {0}, 1}}};
  operand = {storage, operand.dtype, {operand.window.sizes, layout.strides, 0}};
  return copy;
}

void transpose_reused_operands(LoopNest& nest, const NewStorage& new_storage,
                               std::vector<LoopNest>& before) {
  for (const Instruction& inst : nest.code) {
    if (!is_worth_transposing(nest, inst)) continue;
    before.push_back(transpose_operand(nest.operands[inst.operand], new_storage));
    before.back().records = nest.records;
  }
}

// Gives each lane a row of its own, so that no reduction crosses the lanes, and what is computed
// once for a row is vectorised too. Operands that lie along the rows go through transposed tiles.
void make_vertical(LoopNest& nest, const NewStorage& new_storage, std::vector<LoopNest>& before) {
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

// Whether it gathers single elements, and not whole rows.
bool picks_each_element(const LoopNest& nest) {
  return std::ranges::any_of(nest.code, [&](const Instruction& inst) {
    return inst.op == Op::Gather && nest.operands[inst.operand].window.strides.back() == 0;
  });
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
    Instruction& term = nest.code[update_of(nest, reduction).args[0]];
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
      picks_each_element(nest) && std::ranges::none_of(nest.code, scatters) &&
      has_rows_within(nest, kNarrowBlock, 4))
    nest.vertical = true;
}

void narrow_vectors(LoopNest& nest) {
  if (!nest.transposes && picks_each_element(nest) && nest.loops.back() <= kTinyRow) nest.lanes = 1;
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
  reduce_in_registers(nest);
  gather_down_the_columns(nest);
  if (is_short && !nest.unrolled) narrow_vectors(nest);
  nests.push_back(std::move(nest));
  return nests;
}

}  // namespace tarry::cpu
