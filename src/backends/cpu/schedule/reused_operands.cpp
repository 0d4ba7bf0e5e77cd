#include "backends/cpu/schedule/reused_operands.h"

namespace tarry::cpu {
namespace {

using ir::Op;

// An operand is copied only if each of its elements is read this often.
constexpr int64_t kLeastReuse = 16;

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

}  // namespace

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

void transpose_reused_operands(LoopNest& nest, const NewStorage& new_storage,
                               std::vector<LoopNest>& before) {
  for (const Instruction& inst : nest.code) {
    if (!is_worth_transposing(nest, inst)) continue;
    before.push_back(transpose_operand(nest.operands[inst.operand], new_storage));
    before.back().records = nest.records;
  }
}

}  // namespace tarry::cpu
