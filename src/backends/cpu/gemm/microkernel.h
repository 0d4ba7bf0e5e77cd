// Chooses the GEMM microkernels for this CPU.
#pragma once

#include "backends/cpu/simd/chosen.h"

namespace tarry::cpu {

// The microkernel for pairs of bfloat16s, or null if the CPU has no instructions for them. Tests
// put a model of another CPU's in its place.
const Microkernel*& pair_kernel();

// Whether pairs are so much faster than floats that it pays to round floats to make them, and to do
// without Winograd's method.
inline bool has_fast_pairs() { return pair_kernel() != nullptr && pair_kernel()->is_fast(); }

}  // namespace tarry::cpu
