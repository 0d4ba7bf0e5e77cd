#include "backends/cpu/gemm/microkernel.h"

#include "backends/cpu/machine/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tarry::cpu {
namespace {

#if defined(__x86_64__)
// Linux wants a process to ask for the tile registers, as they make its signal frames larger.
bool request_amx() {
  constexpr unsigned kAmxBf16 = 1U << 22, kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kAmxBf16) != 0 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

const Microkernel* choose_pair_kernel() {
#if defined(__x86_64__)
  if (isa() != Isa::Avx512) return nullptr;
  if (isa_cap() == IsaCap::Native && request_amx()) return &kAmx;
  if (__builtin_cpu_supports("avx512bf16")) return &kAvx512Pairs;
#endif
  return nullptr;
}

}  // namespace

const Microkernel*& pair_kernel() {
  static const Microkernel* chosen = choose_pair_kernel();
  return chosen;
}

}  // namespace tarry::cpu
