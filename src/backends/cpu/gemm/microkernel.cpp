#include "backends/cpu/gemm/microkernel.h"

#include "backends/cpu/machine/isa.h"

namespace tarry::cpu {
namespace {

const Microkernel* choose_pair_kernel() {
#if defined(__x86_64__)
  if (extensions().amx) return &kAmx;
  if (extensions().bfloat16_dot) return &kAvx512Pairs;
#elif defined(__aarch64__)
  if (extensions().bfloat16_dot) return &kNeonPairs;
#endif
  return nullptr;
}

}  // namespace

const Microkernel*& pair_kernel() {
  static const Microkernel* chosen = choose_pair_kernel();
  return chosen;
}

}  // namespace tarry::cpu
