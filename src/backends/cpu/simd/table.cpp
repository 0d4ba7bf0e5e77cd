// Built several times, with TARRY_SIMD naming the table to define. See vector.h for the rules.
#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/bags.h"
#include "backends/cpu/simd/copies.h"
#include "backends/cpu/simd/depthwise.h"
#include "backends/cpu/simd/microkernels.h"
#include "backends/cpu/simd/softmax.h"
#include "backends/cpu/simd/unpacked.h"
#include "backends/cpu/simd/winograd.h"

namespace tarry::cpu {

const Simd TARRY_SIMD = {.lanes = kLanes,
                         .panel_width = kPanelVectors * kLanes,
                         .floats = kVectorKernel<Form::Floats>,
                         .doubles = kVectorKernel<Form::Doubles>,
                         .multiply_unpacked = multiply_unpacked,
                         .pair_rows = pair_rows,
                         .pair_columns = pair_columns,
                         .multiply_few = multiply_few<>,
                         .copy = copy,
                         .depthwise = depthwise<false>,
                         .depthwise_weights = depthwise<true>,
                         .sum_bag = sum_bag,
                         .softmax = softmax,
                         .softmax_backward = softmax_backward,
                         .transform_input = transform<4, 4, input_line>,
                         .transform_filter = transform<3, 4, filter_line>,
                         .transform_output_gradient = transform<2, 4, output_gradient_line>,
                         .transform_output = transform<4, 2, output_line>,
                         .transform_filter_gradient = transform<4, 3, filter_gradient_line>};

#if defined(__AVX512F__)
const Microkernel kAvx512Pairs = kVectorKernel<Form::Pairs>, kAmx = kTileKernel<Amx>;
#elif defined(__aarch64__)
const Microkernel kNeonPairs = kVectorKernel<Form::Pairs>;
#endif

}  // namespace tarry::cpu
