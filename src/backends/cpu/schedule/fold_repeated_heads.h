#pragma once

#include "ir/graph.h"

namespace tarry::cpu {

// Models with grouped queries often copy each head of keys and values once for each head of queries
// that shares it. This gives attention the heads from before that copy.
void fold_repeated_heads(ir::Graph& graph);

}  // namespace tarry::cpu
