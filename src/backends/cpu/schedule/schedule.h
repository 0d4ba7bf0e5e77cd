// Turns a graph into steps, in an order that they can run in.
#pragma once

#include "backends/cpu/exec/library_steps.h"

namespace tarry::cpu {

// `loop` is given if the graph is that loop's body.
Plan schedule(ir::Graph& graph, KernelCache& kernels, const LibraryCall* loop = nullptr);

}  // namespace tarry::cpu
