#pragma once

#include "torch/dispatch/invocation.h"

namespace tarry::aten {

// Tries the op's lowering on these arguments. Null if it declines.
SignaturePtr make_lowered_signature(const Op& op, const Invocation& invocation,
                                    Arguments arguments);

}  // namespace tarry::aten
