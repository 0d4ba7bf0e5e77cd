// The device uses a few fused ops where the CPU uses a series of plain ones. Most of PyTorch has no
// rules for them, so they are decomposed for anything beyond a forward and a first backward pass.
#pragma once

#include <ATen/core/Tensor.h>

namespace tarry::aten {

// Whether the tensor has a forward gradient, or is under one of `torch.func`'s transforms, or a
// graph is being captured with fake tensors. Other dispatch modes do not count, since a
// checkpointed function must run the same ops again outside of the mode.
bool is_transformed(const at::Tensor& tensor);

void register_decompositions();

}  // namespace tarry::aten
