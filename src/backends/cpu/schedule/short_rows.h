// Vectorises nests whose rows would leave most of a vector's lanes idle.
#pragma once

#include <functional>

#include "backends/cpu/exec/loop_step.h"

namespace tarry::cpu {

using NewStorage = std::function<int(ir::Int bytes)>;

// Unrolls the rows, so that vectors run across them. That needs each operand's elements to lie
// close together from row to row. A small operand for which they do not is first transposed into a
// `new_storage`, by a nest of its own. Rows that are reduced may get a vertical kernel instead, or
// as well. If neither is of use, the kernel gets narrower vectors. Returns the nests in the order
// in which they must run.
std::vector<LoopNest> vectorize_short_rows(LoopNest nest, const NewStorage& new_storage);

}  // namespace tarry::cpu
