// The fallback: ops without a lowering run PyTorch's own CPU kernel on the device's memory.
//
// That kernel also serves for shape inference. A small op gets a dry run on zeros, which needs no
// cut. Any other op runs at once the first time, and must return the same shapes from then on.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// Wraps a record's operands as CPU tensors, without copying. Also sets ATen's thread count.
std::vector<at::Tensor> host_operands(const OpSignature& signature,
                                      const runtime::CallArguments& call);

// Null if the op is not suited to a dry run, or fails on zeros.
SignaturePtr infer_shapes(const Op& op, const Invocation& invocation, Arguments arguments);

// Waits for the arguments, runs the op, and returns its results. Sets `*signature`, if given, when
// the op can be deferred next time.
c10::Stack run_now(const Op& op, const Invocation& invocation, Arguments arguments,
                   SignaturePtr* signature);

}  // namespace tarry::aten
