#pragma once

#include "ir/graph.h"

namespace tarry::cpu {

// Autocast rounds each weight to bfloat16 again in every step. If only GEMMs read the result, this
// gives them the float32 weight instead. They round it as they pack it, and can cache that.
void fold_casts(ir::Graph& graph);

}  // namespace tarry::cpu
