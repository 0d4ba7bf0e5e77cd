// A matrix as one of half the depth, whose 32-bit elements each hold two neighbours in bfloat16.
// The CPU multiplies those directly, and everything else can move them as if they were floats.
#pragma once

#include "backends/cpu/conv/im2col.h"

namespace tarry::cpu {

// Floats are rounded, and an odd depth ends in a zero.
class Paired : public Source {
 public:
  // The depth runs along the columns of a left operand, and along the rows of a right one.
  enum class Side : uint8_t { Left, Right };

  Paired(const Matrix& matrix, Side side, int64_t depth)
      : matrix_(matrix), side_(side), depth_(depth) {}

  // It may refer to this object.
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

// Whether the pixels' channels can be taken in pairs as they lie, and the patches of those pairs.
bool lies_in_pairs(const Patches& patches);
Patches in_pairs(Patches patches);
// Fills paired panels from those that were packed as floats.
void pair_panels(const Panels& panels, const float* floats, float* to, int threads);

}  // namespace tarry::cpu
