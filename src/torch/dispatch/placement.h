// Which of several devices an op runs on.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// Returns its tensors' device, which must agree, else its `device` argument, else the current one.
c10::Device device_of(const Op& op, Arguments arguments);

}  // namespace tarry::aten
