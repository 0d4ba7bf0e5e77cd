#include "backends/cpu/quantized/weight.h"

#include <array>

#include "backends/cpu/machine/isa.h"
#include "ir/library/quantized_matmul.h"

namespace tarry::cpu {
namespace {

const IntegerKernels& choose_integer_kernels() {
#if defined(__x86_64__)
  if (extensions().amx) return kAmxIntegers;
  if (extensions().mixed_dot) return quantized_kernels().vnni;
#elif defined(__aarch64__)
  if (extensions().mixed_dot) return kI8mmIntegers;
  if (extensions().signed_dot) return kDotProdIntegers;
#endif
  return quantized_kernels().integers;
}

}  // namespace

const QuantizedKernels& quantized_kernels() {
#if defined(__x86_64__)
  if (isa() != Isa::Baseline) return isa() == Isa::Avx512 ? kQuantizedAvx512 : kQuantizedAvx2;
#endif
  return kQuantizedBaseline;
}

const IntegerKernel& integer_kernel(int bits) {
  static const IntegerKernels& chosen = choose_integer_kernels();
  return bits == 8 ? chosen.bytes : chosen.nibbles;
}

Codes QuantizedWeight::part(Range columns) const {
  Codes some = codes;
  some.data += columns.begin * codes.stride;
  some.columns = columns.size();
  return some;
}

Codes QuantizedWeight::part(Range columns, Range groups, bool transposed, float* buffer) const {
  Codes some = part(columns);
  some.scale_stride = transposed ? simd().panel_width : groups.size();
  const int64_t count = (transposed ? groups : columns).size() * some.scale_stride;
  const auto widen = [&](const Matrix& from, float otherwise, float* to) {
    const Strided& stored = from.strided;
    if (stored.data == nullptr) {
      std::fill_n(to, count, otherwise);
    } else if (transposed) {
      from.transposed().copy(groups, columns, to, some.scale_stride, true);
    } else if (stored.row_stride == groups.size() &&
               (stored.column_stride == 1 || groups.size() == 1)) {
      // Rows that follow each other are copied as one, as they may be much shorter than a vector.
      const Matrix flat{{from.from(columns.begin, groups.begin).strided.data, stored.dtype, 0, 1}};
      flat.copy({0, 1}, {0, count}, to, count, false);
    } else {
      from.copy(columns, groups, to, some.scale_stride, false);
    }
    return to;
  };
  some.scales = widen(scales, 1, buffer);
  if (zeros.strided.data != nullptr || codes.rounds) some.zeros = widen(zeros, 0, buffer + count);
  return some;
}

void QuantizedWeight::prefetch_scales(Range columns) const {
  if (scales.strided.data == nullptr || scales.strided.row_stride != groups()) return;
  const char* const end = scales.from(columns.end, 0).strided.data;
  for (const char* at = scales.from(columns.begin, 0).strided.data; at < end; at += 64)
    __builtin_prefetch(at, 0, 2);
}

void QuantizedWeight::copy(Range rows, Range columns, float* to, int64_t ld) const {
  constexpr int64_t kMostRows = 1024, kMostGroups = kMostRows / ir::kCodeBlock + 1;
  std::array<float, 2 * kMostGroups * kWidestPanel> buffer;  // NOLINT(*-pro-type-member-init)
  for_blocks(rows, kMostRows, [&](Range depth) {
    const Range groups{depth.begin / codes.group, ceil_div(depth.end, codes.group)};
    for_blocks(columns, simd().panel_width, [&](Range panel) {
      quantized_kernels().dequantize(
          part(panel, groups, true, buffer.data()), depth.begin, depth.end,
          to + (depth.begin - rows.begin) * ld + panel.begin - columns.begin, ld);
    });
  });
}

}  // namespace tarry::cpu
