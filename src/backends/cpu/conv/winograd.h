// 3x3 convolutions with 16 multiplications for each 2x2 outputs, in place of 36: Winograd's
// F(2x2, 3x3) (Lavin and Gray, 2016). Unlike larger tiles, it rounds no worse than the direct sum.
//
// It would turn an infinity into NaN, so results that are not finite are computed again directly. A
// weight of zero hides its pixel only to within rounding, so masked filters do not use it.
#pragma once

#include "backends/cpu/conv/filters.h"

namespace tarry::cpu::winograd {

// Whether it is faster than im2col. The answer holds for the convolution and both gradients.
bool is_faster(const ConvShape& g);
// Whether it is faster, and the setting allows it. Scratch memory must not depend on the setting.
bool is_chosen(const ConvShape& g);
// The scratch memory of one thread. It is enough for a direct GEMM too.
int64_t workspace_bytes(const ConvShape& g);

int64_t filter_bytes(int64_t channels, int64_t columns);
void transform_filters(const Filters& filters, float* to, int threads);
// Whether the transformed filters have more zeros than chance would give them.
bool is_masked(const float* transformed, int64_t channels, int64_t columns);

// Does what `multiply_all` would, for a GEMM of `patches` and the transformed filters.
void convolve(const Gemm& gemm, const Patches& patches, const float* transformed, int threads,
              char* workspaces, int64_t workspace_bytes);

// Writes `parts` arrays of [out channel, tap, in channel] whose sum is the weight's gradient.
// Returns false if they are not all finite.
bool weight_gradient(const Patches& patches, const View& grad, float* sums, int64_t parts,
                     int threads, char* workspaces, int64_t workspace_bytes);

}  // namespace tarry::cpu::winograd
