// A convolution or one of its gradients as a matmul of stored patches, for dtypes that the library
// ops lack. It takes as much memory as eager does for those.
#pragma once

#include "ir/library/convolution.h"

namespace tarry::ops {

// The inputs and the result are those of the library op.
ir::Value convolve_by_matmul(ir::Op op, const ir::Value& a, const ir::Value& b,
                             const ir::ConvAttrs& attrs);

}  // namespace tarry::ops
