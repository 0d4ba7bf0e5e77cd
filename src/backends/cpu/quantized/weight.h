// A quantised weight in memory, and the kernels that read it on this CPU.
#pragma once

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/simd/quantized.h"

namespace tarry::cpu {

const QuantizedKernels& quantized_kernels();
const IntegerKernel& integer_kernel(int bits);

// As a GEMM's right operand, it is dequantised block by block while it is packed. No other copy of
// it is ever made.
class QuantizedWeight : public Source {
 public:
  int64_t groups() const { return ceil_div(codes.depth, codes.group); }
  // Some columns, without their scales.
  Codes part(Range columns) const;
  // The same with the scales and zeros of some groups, which go to `buffer`. That has room for two
  // arrays of [column][group], or of [group][panel_width] if `transposed`.
  Codes part(Range columns, Range groups, bool transposed, float* buffer) const;
  void prefetch_scales(Range columns) const;

  Matrix matrix() const { return {{nullptr, ir::DType::F32, 1, codes.depth}, this}; }
  void copy(Range rows, Range columns, float* to, int64_t ld) const override;

  Codes codes = {};
  Matrix scales, zeros;  // [column][group]; without data they are 1 and 0
};

}  // namespace tarry::cpu
