// Copies a small operand that a nest reads many times, so that its elements are adjacent from row
// to row. That is the way in which vectors run once the rows are unrolled, or the kernel is
// vertical.
#pragma once

#include <functional>

#include "backends/cpu/exec/loop_step.h"

namespace tarry::cpu {

using NewStorage = std::function<int(ir::Int bytes)>;

bool is_worth_transposing(const LoopNest& nest, const Instruction& inst);
// Adds the nests that make the copies to those that run `before` this one.
void transpose_reused_operands(LoopNest& nest, const NewStorage& new_storage,
                               std::vector<LoopNest>& before);

}  // namespace tarry::cpu
