// Turns a graph into steps, in an order that they can run in.
#pragma once

#include "backends/cpu/codegen/kernel_cache.h"
#include "backends/cpu/exec/step.h"

namespace tarry::cpu {

Plan schedule(ir::Graph& graph, KernelCache& kernels);

}  // namespace tarry::cpu
