// Computes positions in 32 bits where they are known to fit. That halves their registers, and only
// AVX-512 can compare, multiply and convert vectors of 64 bits quickly.
#pragma once

#include "backends/cpu/exec/loop_step.h"

namespace tarry::cpu {

void narrow_indices(LoopNest& nest);

}  // namespace tarry::cpu
