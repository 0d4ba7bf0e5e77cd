// `torch.accelerator.Graph`: the capture of a whole step, and its replay as one program.
#pragma once

namespace tarry::aten {

// The device must already have its name.
void register_accelerator_graph();

}  // namespace tarry::aten
