// The table of inner loops for the instruction set in use.
#pragma once

#include "backends/cpu/machine/isa.h"
#include "backends/cpu/simd/simd.h"

namespace tarry::cpu {

inline const Simd& simd() {
#if defined(__x86_64__)
  if (isa() != Isa::Baseline) return isa() == Isa::Avx512 ? kAvx512 : kAvx2;
#endif
  return kBaseline;
}

}  // namespace tarry::cpu
