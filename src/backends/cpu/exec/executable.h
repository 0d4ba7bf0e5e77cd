// Binds a plan to sizes, and runs its steps.
#pragma once

#include "backends/cpu/exec/step.h"
#include "runtime/memory/allocator.h"

namespace tarry::cpu {

std::unique_ptr<runtime::Executable> make_executable(Plan plan, const ir::Graph& graph,
                                                     runtime::Allocator& allocator);

}  // namespace tarry::cpu
