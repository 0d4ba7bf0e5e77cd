// The im2col matrix of channels-last images. It is copied block by block, and never stored whole.
#pragma once

#include <vector>

#include "backends/cpu/gemm/paired.h"

namespace tarry::cpu {

// One row for each point of a grid over each image, and one column for each tap and channel.
// Pixels outside the image are zero.
class Patches : public Source {
 public:
  struct Tap {
    int64_t y, x;  // from the grid point's own pixel
  };

  void copy(Range rows, Range columns, float* to, int64_t ld) const override;
  // Returns a strided matrix if the patches are just the pixels, and otherwise this source.
  Matrix matrix() const;
  // The patches of each group of channels.
  std::vector<Patches> split(int64_t groups) const;

  const char* images = nullptr;
  ir::DType dtype = ir::DType::F32;
  int64_t height = 0, width = 0, channels = 0;
  int64_t pitch = 0;  // from one pixel to the next, in elements
  int64_t grid_height = 0, grid_width = 0, step_y = 1, step_x = 1;
  std::vector<Tap> taps;
};

// Whether the channels can be read as pairs without a copy. If so, `in_pairs` gives that view.
bool is_stored_in_pairs(const Patches& patches);
Patches in_pairs(Patches patches);

}  // namespace tarry::cpu
