#include "backends/cpu/library/paired.h"

#include <algorithm>
#include <array>

#include "backends/cpu/isa.h"

namespace tarry::cpu {
namespace {

bool lies_in_pairs(const Strided& matrix) {
  return matrix.row_stride == 1 && matrix.column_stride % 2 == 0 &&
         reinterpret_cast<uintptr_t>(matrix.data) % 4 == 0;
}

}  // namespace

bool Paired::suits(const Matrix& by_depth) {
  const Strided& matrix = by_depth.strided;
  return matrix.dtype == ir::DType::BF16 && has_bf16_products() &&
         (lies_in_pairs(matrix) || matrix.column_stride == 1);
}

Matrix Paired::matrix() const {
  const Strided& matrix = by_depth_.strided;
  if (!lies_in_pairs(matrix)) return {.source = this};
  const Matrix pairs{{matrix.data, ir::DType::F32, 1, matrix.column_stride / 2}};
  return transposed_ ? pairs.transposed() : pairs;
}

void Paired::copy(Range rows, Range columns, float* to, int64_t ld) const {
  if (!transposed_) {
    return simd().pair_rows(by_depth_.from(2 * rows.begin, columns.begin).strided, rows.size(),
                            columns.size(), to, ld);
  }
  constexpr int64_t kSide = 64;
  std::array<float, kSide * kSide> square;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t row = 0; row < rows.size(); row += kSide) {
    for (int64_t pair = 0; pair < columns.size(); pair += kSide) {
      const int64_t height = std::min(kSide, rows.size() - row),
                    pairs = std::min(kSide, columns.size() - pair);
      simd().pair_rows(by_depth_.from(2 * (columns.begin + pair), rows.begin + row).strided, pairs,
                       height, square.data(), kSide);
      Matrix::of(square.data(), 1, kSide)
          .copy({0, height}, {0, pairs}, to + row * ld + pair, ld, false);
    }
  }
}

bool can_pair(const Patches& patches) {
  return patches.dtype == ir::DType::BF16 && has_bf16_products() &&
         lies_in_pairs({patches.images, patches.dtype, 1, patches.channels});
}

Patches in_pairs(Patches patches) {
  patches.dtype = ir::DType::F32;
  patches.channels /= 2;
  return patches;
}

void pair_panels(float* panels, int64_t rows, int64_t columns, int threads) {
  const int64_t width = simd().panel_width;
  parallel_for(ceil_div(columns, width), rows * columns < 16384 ? 1 : threads, [&](int64_t i, int) {
    float* panel = panels + i * width * rows;
    simd().pair_rows(Matrix::of(panel, width).strided, rows / 2, width, panel, width);
  });
}

}  // namespace tarry::cpu
