// The instruction set that kernels are made for: the host's best, within the `max_isa` setting.
#pragma once

#include <cstdint>

#include "support/settings.h"

namespace tarry::cpu {

// The baseline is SSE2 on x86-64 and NEON on AArch64.
enum class Isa : uint8_t { Avx512, Avx2, Baseline };

// The choices of `max_isa`.
enum class IsaCap : uint8_t { Native, Avx512, Avx2, Baseline };

inline IsaCap isa_cap() {
  static const auto cap = static_cast<IsaCap>(settings().max_isa.number());
  return cap;
}

inline Isa isa() {
  static const Isa chosen = [] {
#if defined(__x86_64__)
    if (isa_cap() <= IsaCap::Avx512 && __builtin_cpu_supports("x86-64-v4")) return Isa::Avx512;
    if (isa_cap() <= IsaCap::Avx2 && __builtin_cpu_supports("x86-64-v3")) return Isa::Avx2;
#endif
    return Isa::Baseline;
  }();
  return chosen;
}

// How many floats a vector register holds.
inline int vector_lanes() { return 16 >> static_cast<int>(isa()); }

}  // namespace tarry::cpu
