// Runs a depthwise convolution together with the dense ones before and after it, a few lines at a
// time. The images between them are the largest of a mobile network, and then never leave the
// cache.
#pragma once

#include "backends/cpu/exec/step.h"

namespace tarry::cpu {

void chain_convolutions(Plan& plan);

}  // namespace tarry::cpu
