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

// Instructions for narrow types that the CPU has besides, within the same setting.
struct Extensions {
  bool bfloat16_dot = false;  // AVX512-BF16, or AArch64's BF16
  bool mixed_dot = false;     // of unsigned and signed bytes: VNNI, or I8MM
  bool signed_dot = false;    // AArch64's DotProd
  bool amx = false;           // for both bfloat16 and int8
};

const Extensions& extensions();

// How many floats a vector register holds.
inline int vector_lanes() { return 16 >> static_cast<int>(isa()); }

}  // namespace tarry::cpu
