// Ops that run PyTorch's own CPU kernel on the device's memory.
//
// That kernel is also their shape rule. For a small op, shapes are inferred by a dry run on zeros,
// which costs no cut. Any other runs at once the first time, and must give the same shapes from
// then on.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// A record's operands as CPU tensors on the same memory. Also gives ATen that many threads.
std::vector<at::Tensor> host_operands(const OpSignature& signature,
                                      const runtime::CallArguments& call);

// Null if the op is not suited to a dry run, or fails on zeros.
SignaturePtr infer_shapes(const Op& op, const Invocation& invocation, Arguments arguments);

// Waits for the arguments, runs the op, and returns its results. If `signature` is given, and the
// op can wait next time, it is set.
c10::Stack run_now(const Op& op, const Invocation& invocation, Arguments arguments,
                   SignaturePtr* signature);

}  // namespace tarry::aten
