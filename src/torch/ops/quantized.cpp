// Linear layers with quantised weights.
#include "ir/library/quantized_matmul.h"
#include "torch/ops/elementwise.h"

namespace tarry::ops {
namespace {

// Gives the codes and the scales of `x` [M, K], each group of which is rounded to 255 levels.
std::array<Value, 2> round_to_int8(Value x, Int group) {
  const Int rows = x.size(0), depth = x.size(1), groups = groups_of(depth, group);
  if (groups * group != depth) {
    const Place padded = scratch({rows, groups * group}, x.dtype);
    write(slice(padded, 1, 0, depth), x);
    write(slice(padded, 1, depth, groups * group - depth), constant(0, x.dtype));
    x = finished(padded);
  }
  x = reshape(widen(x), {rows, groups, group});
  const Value scales = amax(abs(x), {2}) / 127;
  // The scale carries a NaN or an infinity on. The codes only have to be some numbers then.
  const Value levels = nearbyint(x / scales);
  const Value codes = cast(where(abs(levels) <= 127, levels, 0), DType::I8);
  return {slice(reshape(codes, {rows, groups * group}), 1, 0, depth), squeeze(scales, 2)};
}

// (input, codes, scales, bias, group_size, round_input)
Results quantized_linear(const Args& a) {
  const Value input = a.floats(0), codes = a.tensor(1);
  a.require_dtype(0, math_type(input.dtype) == DType::F32);
  require(input.rank() > 0 && codes.rank() == 2 && numel(codes.shape()) != 0 && a.integer(4) > 0);
  require(!a.has(3) || a.shape(3) == Shape{codes.size(0)});
  const Int depth = input.size(-1);
  require(depth != 0);
  Shape shape = input.shape();
  shape.back() = codes.size(0);
  if (numel(shape) == 0) return full(shape, constant(0, input.dtype));

  QuantizedAttrs attrs{.group = min(a.integer(4), depth), .scales = 2};
  std::vector<Value> inputs = {reshape(input, {numel(input.shape()) / depth, depth}), codes,
                               a.floats(2)};
  if (a.flag(5)) {
    const auto [left, left_scales] = round_to_int8(inputs[0], attrs.group);
    inputs[0] = left;
    inputs.push_back(left_scales);
    attrs.left_scales = 3;
  }
  Value result = library_op(kQuantizedMatmul, std::move(inputs), attrs)[0];
  if (a.has(3)) result = result + cast(a.floats(3), DType::F32);
  return reshape(cast(result, input.dtype), shape);
}

// The CPU back end folds this cast into the matmul.
Results weight_int8pack_mm(const Args& a) {
  const Value input = a.floats(0), codes = a.tensor(1), scales = a.floats(2, input.dtype);
  a.require_dtype(1, codes.dtype == DType::I8);
  require(input.rank() == 2 && codes.rank() == 2 && scales.shape() == Shape{codes.size(0)});
  const Value weight = unsqueeze(transpose(cast(codes, input.dtype), 0, 1), 0);
  return cast(squeeze(matmul(unsqueeze(input, 0), weight), 0) * widen(scales), input.dtype);
}

const Table kTable = {
    {"tarry::quantized_linear", quantized_linear},
    {"_weight_int8pack_mm", weight_int8pack_mm},
};

}  // namespace
}  // namespace tarry::ops
