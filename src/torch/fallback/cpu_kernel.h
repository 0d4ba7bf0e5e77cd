// Calls PyTorch's CPU kernels in a way that avoids their known faults.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// Replaces the arguments, which are on the CPU, with the results.
void call_cpu_kernel(const Op& op, c10::Stack& stack);

}  // namespace tarry::aten
