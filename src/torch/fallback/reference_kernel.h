// Runs a lowered op with PyTorch's CPU kernel, as the reference for the `check` mode.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// As Signature::call. Throws if no CPU kernel gives the same numbers. Results that the kernel
// lacks, or keeps only for its own gradient, are left as they are.
void call_reference_kernel(const OpSignature& signature, const runtime::CallArguments& call);

}  // namespace tarry::aten
