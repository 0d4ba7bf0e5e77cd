// The device that runs programs on the host's own cores.
#pragma once

#include "runtime/exec/device.h"

namespace tarry::cpu {

runtime::Device& device();

}  // namespace tarry::cpu
