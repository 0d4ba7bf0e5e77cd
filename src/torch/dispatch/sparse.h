// Sparse COO tensors, such as the gradients of `Embedding(sparse=True)`. Their indices and values
// are ordinary device tensors.
#pragma once

namespace tarry::aten {

void register_sparse_ops();

}  // namespace tarry::aten
