// Defines the ops behind `tarry.quantize`, in terms of ATen's. That is how they run on other
// devices, and what the `check` mode compares their lowering with.
#pragma once

namespace torch {
class Library;
}

namespace tarry::aten {

void register_quantized_ops(torch::Library& own);

}  // namespace tarry::aten
