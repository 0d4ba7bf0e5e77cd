// Which of several devices an op runs on.
#pragma once

#include "torch/signature/invocation.h"

namespace tarry::aten {

// That of its tensors, which must agree, or else the one that it names, or else the current one.
c10::Device device_of(const Op& op, Arguments arguments);

}  // namespace tarry::aten
