// 3x3 convolutions with 16 multiplications for each 2x2 outputs, in place of 36: Winograd's
// F(2x2, 3x3) (Lavin and Gray, 2016). It rounds no worse than the plain sum, which larger tiles do.
//
// It would turn an infinity into NaN, so whatever does not come out finite is done again plainly.
// And a weight of zero hides its pixel only to within rounding, so masked filters must keep away.
#pragma once

#include "backends/cpu/conv/filters.h"

namespace tarry::cpu::winograd {

// For the convolution and for both of its gradients.
bool pays(const Geometry& g);
// Whether it pays, and the setting allows it. Scratch memory must not depend on the setting.
bool is_chosen(const Geometry& g);
// For one thread. It is enough for a plain product too.
int64_t workspace_bytes(const Geometry& g);

int64_t filter_bytes(int64_t channels, int64_t columns);
void spread(const Filters& filters, float* to, int threads);
// Whether the filters that were `spread` have more zeros than chance would give them.
bool is_masked(const float* spread, int64_t channels, int64_t columns);

// Does what `multiply_all` would, for a product of `patches` and the filters that were `spread`.
void convolve(const Product& product, const Patches& patches, const float* spread, int threads,
              char* workspaces, int64_t workspace_bytes);

// Writes `parts` arrays of [out channel, tap, in channel] whose sum is the weight's gradient.
// False if they are not all finite.
bool weight_gradient(const Patches& patches, const View& grad, float* sums, int64_t parts,
                     int threads, char* workspaces, int64_t workspace_bytes);

}  // namespace tarry::cpu::winograd
