// The reference interpreter. It computes one element at a time, and keeps every value and version.
// It is far too slow for programs. The compiler's stages are tested against it.
#pragma once

#include <span>

#include "ir/graph.h"

namespace tarry::ir {

using Bytes = std::vector<char>;

// Runs the graph at the sizes that it was built for, and replaces the buffers that it outputs.
// Returns the checks that failed. It does not support calls or attention's dropout.
std::vector<NodeId> interpret(const Graph& graph, std::span<Bytes> buffers,
                              std::span<const int64_t> scalars);

}  // namespace tarry::ir
