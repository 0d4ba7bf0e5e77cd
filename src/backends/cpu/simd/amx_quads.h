// The GEMM of int8 codes in AMX's tiles, with the operands that quads.h prepares.
#pragma once

#include <initializer_list>

#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/quads.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

// Each group's sums leave the tiles to be scaled, so groups shorter than a tile go to `Dot`.
template <typename Tiles, typename Dot>
void multiply_quads_in_tiles(const QuadGemm& p) {
  const QuadRows& a = p.a;
  if (a.group < kTileSide) return multiply_quads<Dot>(p);
  alignas(64) float sums[kAmxSide * kPanelWidth];
  for (int64_t first = 0; first < p.rows; first += kAmxSide) {
    const int64_t rows = least(kAmxSide, p.rows - first);
    for (int64_t group = 0, k = 0; group < a.groups; ++group, k += a.group) {
      multiply_in_tiles<Tiles>({rows, kPanelWidth, least(a.group, a.depth - k),
                                reinterpret_cast<const float*>(a.quads + first * a.depth + k),
                                a.depth, reinterpret_cast<const float*>(p.b + k * kPanelWidth),
                                kPanelWidth, sums, kPanelWidth, false});
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t own = (first + i) * a.groups + group;
        for (int64_t j = 0; j < p.columns; j += kLanes) {
          float* const to = p.c + (first + i) * p.ldc + j;
          const int64_t count = least(kLanes, p.columns - j);
          const Floats total = group > 0 ? load(to, count) : Floats{};
          const Words sum = (Words)load(sums + i * kPanelWidth + j) + a.offsets[own];
          if (p.b_scales == nullptr) {
            store(to, (Floats)((Words)total + sum), count);
          } else {
            const Floats scale = load(p.b_scales + group * kPanelWidth + j);
            store(to, total + to_floats((Ints)sum) * a.scales[own] * scale, count);
          }
        }
      }
    }
  }
}

template <typename Tiles, typename Dot>
constexpr IntegerKernels kTiledIntegerKernels = [] {
  IntegerKernels kernels = kIntegerKernels<Dot>;
  for (IntegerKernel* kernel : {&kernels.bytes, &kernels.nibbles})
    kernel->multiply = multiply_quads_in_tiles<Tiles, Dot>, kernel->tile_rows = kTileSide;
  return kernels;
}();

}  // namespace
}  // namespace tarry::cpu
