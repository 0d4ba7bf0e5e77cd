// Attention as the custom calls by which XLA reaches cuDNN's fused kernels.
#pragma once

#include "backends/pjrt/stablehlo/primitives.h"

namespace tarry::pjrt {

bool cudnn_accepts(const LibraryCall& call);
Tensors cudnn_attention(const LibraryCall& call);
Tensors cudnn_attention_gradient(const LibraryCall& call);

}  // namespace tarry::pjrt
