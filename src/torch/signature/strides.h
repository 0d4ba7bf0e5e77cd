// Facts about concrete sizes and strides: those of eager's results, and when windows overlap.
#pragma once

#include "runtime/trace/signature.h"

namespace tarry::aten {

using runtime::OperandType;

Words contiguous_strides(const Words& sizes);
// The strides that TensorIterator gives to a result of these sizes.
Words elementwise_strides(const Words& sizes, std::span<const OperandType> inputs);
// Channels-last if one of the inputs with as many axes suggests it.
Words memory_format_strides(const Words& sizes, std::span<const OperandType> inputs);

// Elements from the first to one past the last; 0 if there are none.
int64_t extent_of(const OperandType& type);
// False only if no two elements share a position.
bool may_overlap_itself(const OperandType& type);
// For two windows of one buffer with elements of one size. False only if they share no element.
bool may_overlap(const OperandType& a, int64_t a_offset, const OperandType& b, int64_t b_offset);

}  // namespace tarry::aten
