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
    int64_t y, x, z = 0;  // from the grid point's own pixel
  };
  // Where a line of the grid lies in the images.
  struct Line {
    int64_t image, z, y;
  };

  int64_t points() const { return grid_depth * grid_height * grid_width; }  // for one image
  Line line_at(int64_t number) const {
    const int64_t plane = number / grid_height;
    return {plane / grid_depth, plane % grid_depth * step_z, number % grid_height * step_y};
  }
  // The first pixel of the image's line that the tap reads, or -1 if that is outside.
  int64_t first_pixel(const Line& line, const Tap& tap) const {
    const int64_t z = line.z + tap.z, y = line.y + tap.y;
    const bool inside = z >= 0 && z < depth && y >= 0 && y < height;
    return inside ? ((line.image * depth + z) * height + y) * width : -1;
  }

  void copy(Range rows, Range columns, float* to, int64_t ld) const override;
  // Returns a strided matrix if the patches are just the pixels, and otherwise this source.
  Matrix matrix() const;
  // The patches of each group of channels.
  std::vector<Patches> split(int64_t groups) const;

  const char* images = nullptr;
  ir::DType dtype = ir::DType::F32;
  int64_t depth = 0, height = 0, width = 0, channels = 0;
  int64_t pitch = 0;  // from one pixel to the next, in elements
  int64_t grid_depth = 0, grid_height = 0, grid_width = 0, step_z = 1, step_y = 1, step_x = 1;
  std::vector<Tap> taps;

 private:
  void copy_by_taps(Range rows, Range columns, float* to, int64_t ld) const;
};

// Whether the channels can be read as pairs without a copy. If so, `in_pairs` gives that view.
bool is_stored_in_pairs(const Patches& patches);
Patches in_pairs(Patches patches);

}  // namespace tarry::cpu
