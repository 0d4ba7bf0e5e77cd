// Turns a finished group into a loop nest. It places the results, and writes the loop IR.
#pragma once

#include "backends/cpu/exec/loop_step.h"
#include "backends/cpu/schedule/buffer_assignment.h"
#include "backends/cpu/schedule/group.h"

namespace tarry::cpu {

// Marks the members as done.
LoopNest build_nest(const Group& group, BufferAssignment& assignment);

// Rewrites the nest as two loops over `matrix`, so that it can be an epilogue, if that is possible.
std::optional<LoopNest> as_matrix_nest(LoopNest nest, const Access& matrix);

}  // namespace tarry::cpu
