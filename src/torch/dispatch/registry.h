// Tells the dispatcher which ops Tarry handles.
#pragma once

#include "torch/signature/op.h"

namespace torch {
class Library;
}

namespace tarry::aten {

void register_ops();
// The ops that have a lowering.
const std::vector<const Op*>& lowered_ops();

// The ops that only change sizes and strides, or are otherwise not recorded.
void register_metadata_ops(torch::Library& library);
void register_attention_choice(torch::Library& library);
// Says whether this thread's fake tensors stand for a graph that the device itself is going to run,
// and that may therefore have the device's own ops.
void trace_for_device(bool tracing);
void register_autocast();

}  // namespace tarry::aten
