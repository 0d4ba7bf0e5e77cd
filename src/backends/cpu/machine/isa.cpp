#include "backends/cpu/machine/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace tarry::cpu {
namespace {

#if defined(__x86_64__)
// Linux wants a process to ask for the tile registers, as they make its signal frames larger.
bool request_amx() {
  constexpr unsigned kBf16AndInt8 = 1U << 22 | 1U << 25, kRequestPermission = 0x1023,
                     kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (edx & kBf16AndInt8) == kBf16AndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool has_avx_vnni() {
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & kAvxVnni) != 0;
}
#endif

Extensions find_extensions() {
#if defined(__x86_64__)
  if (isa() == Isa::Avx512) {
    return {.bfloat16_dot = __builtin_cpu_supports("avx512bf16") != 0,
            .mixed_dot = __builtin_cpu_supports("avx512vnni") != 0,
            .amx = isa_cap() == IsaCap::Native && request_amx()};
  }
  // The cap leaves plain AVX2, so that its kernel can be tested on any newer CPU.
  if (isa() == Isa::Avx2 && isa_cap() != IsaCap::Avx2) return {.mixed_dot = has_avx_vnni()};
#elif defined(__aarch64__)
  if (isa_cap() != IsaCap::Baseline) {
    return {.bfloat16_dot = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0,
            .mixed_dot = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0,
            .signed_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0};
  }
#endif
  return {};
}

}  // namespace

const Extensions& extensions() {
  static const Extensions found = find_extensions();
  return found;
}

}  // namespace tarry::cpu
