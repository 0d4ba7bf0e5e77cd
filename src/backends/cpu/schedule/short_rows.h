// Vectorises nests whose rows would leave most of a vector's lanes idle.
#pragma once

#include "backends/cpu/schedule/reused_operands.h"

namespace tarry::cpu {

// Unrolls the rows, so that vectors run across them. That needs each operand's elements to lie
// close together from row to row. The kernel may become vertical instead, or as well, and otherwise
// gets narrower vectors. Returns the nests in the order in which they must run.
std::vector<LoopNest> vectorize_short_rows(LoopNest nest, const NewStorage& new_storage);

}  // namespace tarry::cpu
