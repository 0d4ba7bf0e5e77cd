// Matmuls and convolutions.
#include <numeric>

#include "backends/pjrt/stablehlo/primitives.h"
#include "ir/library/convolution.h"
#include "ir/library/quantized_matmul.h"

namespace tarry::pjrt {
namespace {

using ir::Op;

// HIGH is TF32 on a GPU, and three passes in bfloat16 on a TPU. Half types lose nothing by DEFAULT.
std::string precision_config(DType dtype, ir::Precision precision) {
  if (dtype != DType::F32)
    precision = dtype == DType::BF16 ? ir::Precision::Medium : ir::Precision::Highest;
  const std::string each = std::string("#stablehlo<precision ") +
                           std::array{"HIGHEST", "HIGH", "DEFAULT"}[static_cast<int>(precision)] +
                           ">";
  return "precision_config = [" + each + ", " + each + "]";
}

// A product that is only ever rounded to its operands' dtype is never stored in float32.
Tensors matmul(const LibraryCall& call) {
  Tensor a = call.inputs[0], b = call.inputs[1];
  // The CPU plugin cannot run every product of half types that has a float32 result.
  if (!call.target.is_accelerator) a = widen(a), b = widen(b);
  if (a.dims[0] == 1)
    a = reshape(a, {a.dims[1], a.dims[2]}), b = reshape(b, {b.dims[1], b.dims[2]});
  if (!call.target.is_accelerator && a.rank() == 2 && 2 * a.dims[0] <= b.dims[1] &&
      call.dims(call.node.inputs[1].window.strides)[1] == 1) {
    // The CPU plugin is slow to pack a transposed right operand, so that should be the smaller one.
    // The barrier keeps XLA from exchanging the two again.
    const Tensor product = barrier(dot(transpose(b, {1, 0}), 1, a, 1, call.node.precision));
    return {reshape(transpose(product, {1, 0}), call.dims(call.node.shape))};
  }
  const bool rounds = call.target.is_accelerator && call.read_as == a.dtype;
  const Tensor product = dot(a, a.rank() - 1, b, b.rank() - 2, call.node.precision,
                             rounds ? a.dtype : call.node.dtype);
  return {reshape(product, call.dims(call.node.shape))};
}

// The plugin's compiler may fuse the dequantisation into the product. Zeros, rounding and results
// in int32 are not translated, as only the CPU back end's own pass makes those.
Tensors quantized_matmul(const LibraryCall& call) {
  const auto& attrs = call.node.as<ir::QuantizedAttrs>();
  const int64_t depth = call.inputs[0].dims[1], group = call.dims({attrs.group})[0];
  const auto up_to_depth = [&](const Tensor& x) {
    const int64_t rows = x.dims[0];
    return slice(reshape(x, {rows, x.count() / rows}), {0, 0}, {rows, depth}, {1, 1});
  };
  const auto scaled = [&](const Tensor& codes, int input) {
    if (input < 0) return convert(codes, DType::F32);
    const Dims& dims = call.inputs[input].dims;
    const Tensor scales = reshape(widen(call.inputs[input]), {dims[0], dims[1], 1});
    return convert(codes, DType::F32) * up_to_depth(expand(scales, {dims[0], dims[1], group}));
  };
  Tensor codes = call.inputs[1];
  if (codes.dtype == DType::U8) {
    const Dims halves = {codes.dims[0], codes.dims[1] / 16, 2, 16};
    const Tensor bytes = reshape(convert(codes, DType::I32), {halves[0], halves[1], 1, 16});
    const Tensor shifts = iota(*codes.writer, DType::I32, halves, 2) * bytes.like(4);
    const Tensor nibbles = pointwise("shift_right_logical", {bytes, shifts}) & bytes.like(15);
    codes = up_to_depth(nibbles - bytes.like(8));
  }
  return {dot(scaled(call.inputs[0], attrs.left_scales), 1, scaled(codes, attrs.scales), 1,
              call.node.precision)};
}

// Both gradients are convolutions too, in which the output's gradient is dilated by the stride.
Tensors convolution(const LibraryCall& call) {
  const Op op = call.node.op;
  const Tensors& in = call.inputs;
  const auto& conv = call.node.as<ir::ConvAttrs>();
  const int64_t groups = call.dims({conv.groups})[0];
  const Dims dims = call.dims(call.node.shape), ones(conv.stride.size(), 1);
  const Dims stride = call.dims(conv.stride), dilation = call.dims(conv.dilation);
  Tensor image = in[0], kernel = in[1];
  Dims before = call.dims(conv.padding), after = before;
  Dims steps = stride, image_dilation = ones, kernel_dilation = dilation;
  const bool by_batch = op == ir::kConvWeightGrad, has_depth = ones.size() == 3;
  const std::string s = has_depth ? "0, 1, 2" : "0, 1";
  std::string axes = "[b, " + s + ", f]x[o, i, " + s + "]->[b, " + s + ", f]";
  const auto dilated = [&](size_t i) { return (in[0].dims[1 + i] - 1) * stride[i] + 1; };
  if (op == ir::kConvInputGrad) {
    Dims w = kernel.dims;
    kernel = kernel.writer->op("reverse", {kernel}, kernel.dtype, w,
                               array("dimensions", has_depth ? Dims{2, 3, 4} : Dims{2, 3}));
    kernel = transpose(reshape(kernel, {groups, w[0] / groups, kernel.count() / w[0]}), {1, 0, 2});
    w[0] /= groups, w[1] *= groups;
    kernel = reshape(kernel, w);
    axes = "[b, " + s + ", f]x[i, o, " + s + "]->[b, " + s + ", f]";
    steps = ones, image_dilation = stride;
    for (size_t i = 0; i < ones.size(); ++i) {
      after[i] += dims[1 + i] - dilated(i);
      before[i] = dilation[i] * (kernel.dims[2 + i] - 1) - before[i];
    }
  } else if (by_batch) {
    std::swap(image, kernel);
    axes = "[f, " + s + ", b]x[i, " + s + ", o]->[f, b, " + s + "]";
    steps = dilation, kernel_dilation = stride;
    for (size_t i = 0; i < ones.size(); ++i)
      after[i] = dilation[i] * (dims[2 + i] - 1) + dilated(i) - image.dims[1 + i] - before[i];
  }
  if (image.dtype != kernel.dtype || !call.target.is_accelerator)
    image = widen(image), kernel = widen(kernel);
  // cuDNN uses tensor cores only if the result has the operands' dtype. Eager on a GPU also rounds
  // to that before it adds a bias.
  return {image.writer->op("convolution", {image, kernel}, image.dtype, dims,
                           "dimension_numbers = #stablehlo.conv<" + axes + ">, " +
                               array("window_strides", steps) + ", " + padding(before, after) +
                               ", " + array("lhs_dilation", image_dilation) + ", " +
                               array("rhs_dilation", kernel_dilation) +
                               ", feature_group_count = " + list({by_batch ? 1 : groups}) +
                               " : i64, batch_group_count = " + list({by_batch ? groups : 1}) +
                               " : i64, " + precision_config(image.dtype, call.node.precision))};
}

const LibraryTable kTable = {
    {ir::kMatmul, matmul},
    {ir::kQuantizedMatmul, quantized_matmul},
    {ir::kConv, convolution},
    {ir::kConvInputGrad, convolution},
    {ir::kConvWeightGrad, convolution},
};

}  // namespace

Tensor dot(const Tensor& a, int64_t a_axis, const Tensor& b, int64_t b_axis,
           ir::Precision precision, std::optional<DType> dtype) {
  Dims batch(a.rank() - 2), dims(a.dims.begin(), a.dims.end() - 2);
  std::iota(batch.begin(), batch.end(), 0);
  dims.push_back(a.dims[2 * a.rank() - 3 - a_axis]);
  dims.push_back(b.dims[2 * b.rank() - 3 - b_axis]);
  const std::string batching = batch.empty()
                                   ? ""
                                   : "lhs_batching_dimensions = [" + list(batch) +
                                         "], rhs_batching_dimensions = [" + list(batch) + "], ";
  return a.writer->op("dot_general", {a, b}, dtype.value_or(ir::math_type(a.dtype)), dims,
                      "dot_dimension_numbers = #stablehlo.dot<" + batching +
                          "lhs_contracting_dimensions = [" + list({a_axis}) +
                          "], rhs_contracting_dimensions = [" + list({b_axis}) + "]>, " +
                          precision_config(a.dtype, precision));
}

}  // namespace tarry::pjrt
