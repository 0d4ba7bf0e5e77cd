// A bfloat16 matrix as one of half the depth, whose 32-bit elements each hold two neighbours. The
// CPU multiplies those directly, and everything else can move them as if they were floats.
#pragma once

#include "backends/cpu/library/patches.h"

namespace tarry::cpu {

class Paired : public Source {
 public:
  static bool suits(const Matrix& by_depth);
  // `by_depth` has a row for each step of the depth. So has the result, unless `transposed`.
  Paired(const Matrix& by_depth, bool transposed) : by_depth_(by_depth), transposed_(transposed) {}

  Matrix matrix() const;
  void copy(Range rows, Range columns, float* to, int64_t ld) const override;

 private:
  Matrix by_depth_;
  bool transposed_;
};

// Whether the pixels' channels can be taken in pairs as they lie, and the patches of those pairs.
bool can_pair(const Patches& patches);
Patches in_pairs(Patches patches);
// Pairs the rows of panels that were packed from bfloat16, into the first half of each panel.
void pair_panels(float* panels, int64_t rows, int64_t columns, int threads);

}  // namespace tarry::cpu
