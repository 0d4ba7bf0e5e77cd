// Makes the loop over the rows the inner one of a kernel, where that suits a nest with short rows.
#pragma once

#include "backends/cpu/schedule/reused_operands.h"

namespace tarry::cpu {

// It may add nests that must run `before` this one.
void make_vertical(LoopNest& nest, const NewStorage& new_storage, std::vector<LoopNest>& before);

}  // namespace tarry::cpu
