// Records a scan as one op, whose lowering is a loop. Its body is the ops of the first round.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <vector>

namespace tarry::aten {

using Tensors = std::vector<at::Tensor>;

// Calls `first_round` once, whatever it then returns. That computes new tensors from `arguments`,
// which are copies of `carries` and of the first parts of `sequences`: the next carries, and then
// the outputs. This gives the last carries and the stacked outputs of all rounds, or nothing if the
// ops cannot be a loop's body. Callers hold Python's lock, which guards a cache.
std::optional<Tensors> record_scan(const std::function<Tensors()>& first_round,
                                   const Tensors& arguments, const Tensors& carries,
                                   const Tensors& sequences);

}  // namespace tarry::aten
