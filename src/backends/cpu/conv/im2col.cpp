#include "backends/cpu/conv/im2col.h"

#include <algorithm>
#include <array>

namespace tarry::cpu {

Matrix Patches::matrix() const {
  const bool pixels = taps.size() == 1 && taps[0].z == 0 && taps[0].y == 0 && taps[0].x == 0 &&
                      step_z * step_y * step_x == 1 && grid_depth == depth &&
                      grid_height == height && grid_width == width;
  return pixels ? Matrix{{images, dtype, pitch, 1}} : Matrix{.source = this};
}

std::vector<Patches> Patches::split(int64_t groups) const {
  std::vector<Patches> parts(groups, *this);
  for (int64_t i = 0; i < groups; ++i) {
    parts[i].channels /= groups;
    parts[i].images += i * parts[i].channels * ir::size_of(dtype);
  }
  return parts;
}

// With one channel, the long runs are those of one tap along a line of the grid. They make a square
// that is then transposed.
void Patches::copy_by_taps(Range rows, Range columns, float* to, int64_t ld) const {
  constexpr int64_t kPoints = 64, kTaps = 32;
  alignas(64) std::array<float, kTaps * kPoints> square;  // NOLINT(*-pro-type-member-init)
  const auto copy_run = [&](const Line& line, const Tap& tap, Range points, float* run) {
    const int64_t pixel = first_pixel(line, tap);
    const float* const from = reinterpret_cast<const float*>(images) + std::max<int64_t>(pixel, 0);
    while (points.size() > 0 && (pixel < 0 || (points.end - 1) * step_x + tap.x >= width))
      run[--points.end - points.begin] = 0;
    for (; points.size() > 0 && points.begin * step_x + tap.x < 0; ++points.begin) *run++ = 0;
    if (step_x == 1 && points.size() > 0) {
      std::copy_n(from + points.begin + tap.x, points.size(), run);
    } else {
      for (int64_t i = points.begin; i < points.end; ++i) *run++ = from[i * step_x + tap.x];
    }
  };
  for_blocks(rows, kPoints, [&](Range some) {
    for_blocks(columns, kTaps, [&](Range group) {
      for (int64_t row = some.begin, count = 0; row < some.end; row += count) {
        const Line line = line_at(row / grid_width);
        const int64_t first = row % grid_width;
        count = std::min(grid_width - first, some.end - row);
        for (int64_t i = 0; i < group.size(); ++i)
          copy_run(line, taps[group.begin + i], {first, first + count},
                   &square[i * kPoints + row - some.begin]);
      }
      Matrix::of(square.data(), 1, kPoints)
          .copy({0, some.size()}, {0, group.size()},
                to + (some.begin - rows.begin) * ld + group.begin - columns.begin, ld, false);
    });
  });
}

// Works on the longest runs that are strided in the image: along a line of the grid, and across
// taps that are neighbours.
void Patches::copy(Range rows, Range columns, float* to, int64_t ld) const {
  // A long line of taps is one run, even with one channel.
  const bool has_long_runs = taps.size() >= 8 && taps[7].x == taps[0].x + 7;
  if (pitch == 1 && dtype == ir::DType::F32 && !has_long_runs)
    return copy_by_taps(rows, columns, to, ld);
  const Simd& kernels = simd();
  for (int64_t row = rows.begin; row < rows.end;) {
    const Line line = line_at(row / grid_width);
    const int64_t first = row % grid_width;
    const int64_t last = std::min(grid_width, first + rows.end - row);
    for (int64_t column = columns.begin, tap = column / channels; column < columns.end;) {
      int64_t run = 1;
      while (pitch == channels && (tap + run) * channels < columns.end &&
             taps[tap + run].z == taps[tap].z && taps[tap + run].y == taps[tap].y &&
             taps[tap + run].x == taps[tap].x + run)
        ++run;
      const int64_t count = std::min(columns.end, (tap + run) * channels) - column,
                    pixel = first_pixel(line, taps[tap]);
      // Along a row of the image, counting channels, the first point's run starts at `start`.
      const int64_t step = step_x * pitch, limit = pixel >= 0 ? width * pitch : 0;
      const int64_t start = taps[tap].x * pitch + column - tap * channels;
      const auto copy_points = [&](int64_t point, int64_t points, int64_t skip, int64_t length) {
        const int64_t element = pixel * pitch + start + point * step + skip;
        kernels.copy({images + element * ir::size_of(dtype), dtype, step, 1}, points, length,
                     to + (row - rows.begin + point - first) * ld + column - columns.begin + skip,
                     ld, false);
      };
      for (int64_t point = first; point < last;) {
        const int64_t begin = start + point * step;
        if (begin >= 0 && begin + count <= limit) {
          const int64_t inside = std::min(last - point, (limit - count - begin) / step + 1);
          copy_points(point, inside, 0, count);
          point += inside;
          continue;
        }
        const int64_t skip = std::clamp<int64_t>(-begin, 0, count),
                      end = std::clamp(limit - begin, skip, count);
        float* out = to + (row - rows.begin + point - first) * ld + column - columns.begin;
        std::fill(out, out + skip, 0.0F);
        if (end > skip) copy_points(point, 1, skip, end - skip);
        std::fill(out + end, out + count, 0.0F);
        ++point;
      }
      column += count;
      tap += run;
    }
    row += last - first;
  }
}

bool is_stored_in_pairs(const Patches& patches) {
  return is_stored_in_pairs({patches.images, patches.dtype, 1, patches.channels}, patches.channels);
}

Patches in_pairs(Patches patches) {
  patches.dtype = ir::DType::F32;
  patches.channels /= 2;
  patches.pitch /= 2;
  return patches;
}

}  // namespace tarry::cpu
