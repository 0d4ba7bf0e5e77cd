// Built several times, with TARRY_QUANTIZED naming the table to define. See vector.h for the rules.
#include "backends/cpu/simd/amx_quads.h"

namespace tarry::cpu {

const QuantizedKernels TARRY_QUANTIZED = {.multiply_few = multiply_few_codes,
                                          .dequantize = dequantize,
                                          .pack_quads = pack_quads,
#if defined(__AVX2__)
                                          .integers = kIntegerKernels<PairwiseDot, NarrowDot>,
                                          .vnni = kIntegerKernels<VnniDot>};
#else
                                          .integers = kIntegerKernels<PortableDot>,
                                          .vnni = {}};
#endif

#if defined(__AVX512F__)
const IntegerKernels kAmxIntegers = kTiledIntegerKernels<AmxQuads, VnniDot>;
#elif defined(__aarch64__)
const IntegerKernels kDotProdIntegers = kIntegerKernels<SignedDot<true>, SignedDot<false> >,
                     kI8mmIntegers = kIntegerKernels<MixedDot>;
#endif

}  // namespace tarry::cpu
