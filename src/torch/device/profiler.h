// Shows the device's programs and kernels in torch.profiler, as a GPU's are shown.
#pragma once

namespace tarry::aten {

void register_profiler();

}  // namespace tarry::aten
