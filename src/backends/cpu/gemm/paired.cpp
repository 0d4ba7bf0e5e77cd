#include "backends/cpu/gemm/paired.h"

#include <algorithm>
#include <array>

namespace tarry::cpu {
namespace {

constexpr int64_t kSide = 64;  // of the squares that are copied in two steps

}  // namespace

bool is_stored_in_pairs(const Strided& matrix, int64_t depth) {
  return matrix.dtype == ir::DType::BF16 && depth % 2 == 0 && matrix.row_stride == 1 &&
         matrix.column_stride % 2 == 0 && reinterpret_cast<uintptr_t>(matrix.data) % 4 == 0;
}

Matrix Paired::matrix() const {
  if (matrix_.paired) return matrix_;
  const bool left = side_ == Side::Left;
  const Strided by_depth = (left ? matrix_.transposed() : matrix_).strided;
  if (!matrix_.is_strided() || !is_stored_in_pairs(by_depth, depth_))
    return {.strided = matrix_.strided, .source = this, .paired = true};
  Matrix pairs{{by_depth.data, ir::DType::F32, 1, by_depth.column_stride / 2}};
  pairs.paired = true;
  return left ? pairs.transposed() : pairs;
}

void Paired::copy(Range rows, Range columns, float* to, int64_t ld) const {
  const bool left = side_ == Side::Left;
  const auto pair = left ? simd().pair_columns : simd().pair_rows;
  const auto unpaired = [&](Range pairs, bool is_depth) {
    return is_depth ? Range{2 * pairs.begin, std::min(2 * pairs.end, depth_)} : pairs;
  };
  if (matrix_.is_strided() && matrix_.strided.column_stride == 1) {
    const Range down = unpaired(rows, !left), across = unpaired(columns, left);
    return pair(matrix_.from(down.begin, across.begin).strided, down.size(), across.size(), to, ld);
  }
  alignas(64) std::array<float, 2 * kSide * kSide> square;  // NOLINT(*-pro-type-member-init)
  for_blocks(rows, kSide, [&](Range some_rows) {
    for_blocks(columns, kSide, [&](Range some_columns) {
      float* corner = to + (some_rows.begin - rows.begin) * ld + some_columns.begin - columns.begin;
      if (matrix_.is_strided() && matrix_.strided.row_stride == 1) {
        // Pairing first leaves half as many elements to transpose.
        Paired(matrix_.transposed(), left ? Side::Right : Side::Left, depth_)
            .copy(some_columns, some_rows, square.data(), kSide);
        Matrix::of(square.data(), 1, kSide)
            .copy({0, some_rows.size()}, {0, some_columns.size()}, corner, ld, false);
      } else {
        const Range down = unpaired(some_rows, !left), across = unpaired(some_columns, left);
        const int64_t stride = left ? 2 * kSide : kSide;
        matrix_.copy(down, across, square.data(), stride, false);
        pair(Matrix::of(square.data(), stride).strided, down.size(), across.size(), corner, ld);
      }
    });
  });
}

void pair_panels(const Panels& panels, const float* floats, float* to, int threads) {
  const int64_t width = simd().panel_width;
  threads = threads_for(panels.depth * panels.columns, 16384, threads);
  parallel_for(ceil_div(panels.columns, width), threads, [&](int64_t i, int) {
    simd().pair_rows(Matrix::of(floats + i * width * panels.depth, width).strided, panels.depth,
                     width, to + i * width * panels.rows(), width);
  });
}

}  // namespace tarry::cpu
