// The VNNI layout: K is halved, and each 32-bit element holds two bfloat16s that are adjacent along
// K. The CPU multiplies those directly, and packing can move them as if they were floats.
#pragma once

#include "backends/cpu/gemm/gemm.h"

namespace tarry::cpu {

// Floats are rounded, and an odd K is padded with a zero.
class Paired : public Source {
 public:
  // K runs along the columns of a left operand, and along the rows of a right one.
  enum class Side : uint8_t { Left, Right };

  Paired(const Matrix& matrix, Side side, int64_t depth)
      : matrix_(matrix), side_(side), depth_(depth) {}

  // The result may refer to this object.
  Matrix matrix() const;
  void copy(Range rows, Range columns, float* to, int64_t ld) const override;

 private:
  Matrix matrix_;
  Side side_;
  int64_t depth_;
};

// Whether to multiply two operands of this type in pairs.
inline bool multiplies_in_pairs(ir::DType dtype) {
  return dtype == ir::DType::BF16 && pair_kernel() != nullptr;
}

// Whether a matrix whose rows are indexed by K can be read as pairs without a copy.
bool is_stored_in_pairs(const Strided& matrix, int64_t depth);
// Fills paired panels from those that were packed as floats.
void pair_panels(const Panels& panels, const float* floats, float* to, int threads);

}  // namespace tarry::cpu
