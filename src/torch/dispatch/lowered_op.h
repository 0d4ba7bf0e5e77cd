#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// Tries the op's lowering on these arguments. If it declines, this gives null, and sets
// `invocation.declined`.
SignaturePtr make_lowered_signature(const Op& op, Invocation& invocation, Arguments arguments);

}  // namespace tarry::aten
