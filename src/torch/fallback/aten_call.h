// Ops that run PyTorch's own CPU kernel on the device's memory.
//
// That kernel is also their shape rule. A small op is rehearsed on zeros, which costs no cut. Any
// other runs at once the first time, and what it returned then is expected of it from then on.
#pragma once

#include "torch/dispatch/invocation.h"

namespace tarry::aten {

// A record's operands as CPU tensors on the same memory. Also gives ATen that many threads.
std::vector<at::Tensor> host_operands(const OpSignature& signature, std::span<char* const> buffers,
                                      const runtime::Operand* placed, int threads);

// Null if the op is not suited to a rehearsal, or fails on zeros.
SignaturePtr infer_shapes(const Op& op, const Invocation& invocation, Arguments arguments);

// Waits for the arguments, runs the op, and returns its results. If `signature` is given, and the
// op can wait next time, it is set.
c10::Stack run_now(const Op& op, const Invocation& invocation, Arguments arguments,
                   SignaturePtr* signature);

}  // namespace tarry::aten
