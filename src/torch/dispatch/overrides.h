// Replaces a composite op of PyTorch's for its ordinary uses. The composite still serves the rest,
// and words the errors.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace tarry::aten {

// Whether it is a dense tensor of the device with real values, and no transform, tracer or subclass
// needs rules for the ops on it.
bool is_ordinary(const at::Tensor& tensor);

// A kernel that returns false, and leaves the stack as it was, if it does not cover the arguments.
using Override = bool (*)(const c10::OperatorHandle& op, c10::Stack& stack);

// `composite` is the key of PyTorch's own kernel.
void override_composite(const char* name, c10::DispatchKey composite, Override kernel);

}  // namespace tarry::aten
