// Turns a finished group into loops: gives its results assignment, and writes its loop IR.
#pragma once

#include "backends/cpu/exec/loop_step.h"
#include "backends/cpu/schedule/buffer_assignment.h"
#include "backends/cpu/schedule/group.h"

namespace tarry::cpu {

// Marks the members as done.
LoopNest build_nest(const Group& group, BufferAssignment& assignment);

// The nest as two loops over a row-major matrix that it reads from `storage`, if it can be that.
std::optional<LoopNest> as_matrix_nest(LoopNest nest, const Access& matrix);

}  // namespace tarry::cpu
