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
void register_autocast();

}  // namespace tarry::aten
