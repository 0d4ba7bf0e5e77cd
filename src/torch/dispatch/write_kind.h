// Tells the writes that the user has asked for from those that PyTorch makes on its own account.
//
// A failed `x += y` must leave `x` as it was. But PyTorch builds many a new result in place, as it
// pads by filling and copying, and there a failure must not leave a half-made tensor that looks
// valid. Such a tensor is known by having no Python object yet.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// For an op that writes some of its arguments, and is about to be recorded.
runtime::WriteKind classify_write(const OpSignature& signature, const Invocation& invocation);

}  // namespace tarry::aten
