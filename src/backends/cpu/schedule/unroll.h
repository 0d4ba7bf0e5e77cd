// A kernel vectorises its innermost loop, which wastes most lanes on coordinates, colours or boxes.
#pragma once

#include "backends/cpu/exec/loop_step.h"

namespace tarry::cpu {

// If there are many rows of a few elements, writes out the code for each element of a row, so that
// the next loop is vectorised. The length of a row becomes a constant, under a guard.
std::optional<LoopNest> unroll_short_rows(const LoopNest& nest);

}  // namespace tarry::cpu
