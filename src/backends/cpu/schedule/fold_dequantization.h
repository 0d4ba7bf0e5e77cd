#pragma once

#include "ir/graph.h"

namespace tarry::cpu {

// Libraries such as torchao spell a quantised layer as casts of int8s, a subtraction and a product,
// and then a matmul. This makes that one quantised matmul, so that the floats are never stored. It
// does the same for a product of integers that were both cast from int8.
void fold_dequantization(ir::Graph& graph);

}  // namespace tarry::cpu
