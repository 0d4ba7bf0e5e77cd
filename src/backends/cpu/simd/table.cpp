// Built several times, with TARRY_SIMD naming the table to define. See vector.h for the rules.
#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/copies.h"
#include "backends/cpu/simd/depthwise.h"
#include "backends/cpu/simd/microkernels.h"
#include "backends/cpu/simd/softmax.h"
#include "backends/cpu/simd/winograd.h"

namespace tarry::cpu {

const Simd TARRY_SIMD = {.lanes = kLanes,
                         .panel_width = kPanelVectors * kLanes,
                         .floats = kVectorKernel<false>,
                         .pair_rows = pair_rows,
                         .pair_columns = pair_columns,
                         .multiply_few = multiply_few<>,
                         .copy = copy,
                         .depthwise = depthwise,
                         .depthwise_weights = depthwise_weights,
                         .softmax = softmax,
                         .softmax_backward = softmax_backward,
                         .spread_input = change_basis<4, 4, input_line>,
                         .spread_filter = change_basis<3, 4, filter_line>,
                         .spread_output_gradient = change_basis<2, 4, output_gradient_line>,
                         .fold_output = change_basis<4, 2, output_line>,
                         .fold_filter_gradient = change_basis<4, 3, filter_gradient_line>};

#if defined(__AVX512F__)
const Microkernel kAvx512Pairs = kVectorKernel<true>, kAmx = kTileKernel<Amx>;
#endif

}  // namespace tarry::cpu
