// PyTorch's `_grouped_mm` reads its offsets on the host, and makes one product of another size for
// each group. Where the device can, it is recorded as one op instead, whose offsets are data.
#pragma once

namespace torch {
class Library;
}

namespace tarry::aten {

void register_grouped_mm(torch::Library& own);

}  // namespace tarry::aten
