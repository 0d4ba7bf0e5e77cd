// Distinguishes the user's in-place writes from those that PyTorch makes internally.
//
// A failed `x += y` must leave `x` unchanged. But PyTorch builds many new results in place (padding
// is a fill and a copy), and there a failure must not leave a partial tensor that looks valid. Such
// a tensor is recognised by having no Python object yet.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// For an op that writes some of its arguments, and is about to be recorded.
runtime::WriteKind classify_write(const OpSignature& signature, const Invocation& invocation);

}  // namespace tarry::aten
