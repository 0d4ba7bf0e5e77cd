// The kernel of every op on the device: records it if it can, and runs it at once if it must.
#pragma once

#include "torch/signature/op.h"

namespace tarry::aten {

void dispatch(const Op& op, c10::Stack& stack);

}  // namespace tarry::aten
