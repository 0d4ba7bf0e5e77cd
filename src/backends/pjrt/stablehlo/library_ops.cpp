// Matmuls, convolutions, attention and scans.
#include <limits>
#include <numeric>

#include "backends/pjrt/stablehlo/primitives.h"
#include "backends/pjrt/stablehlo/windows.h"
#include "ir/library/attention.h"
#include "ir/library/convolution.h"
#include "ir/library/quantized_matmul.h"
#include "ir/library/scan.h"
#include "ir/philox.h"

namespace tarry::pjrt {
namespace {

using ir::Combine;
using ir::Op;

// By default, accelerators round float32 operands to fewer bits.
constexpr const char* kFullPrecision =
    "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Contracts one of the last two axes of each. The axes before those are batch axes.
Tensor dot(const Tensor& a, int64_t a_axis, const Tensor& b, int64_t b_axis) {
  Dims batch(a.rank() - 2), dims(a.dims.begin(), a.dims.end() - 2);
  std::iota(batch.begin(), batch.end(), 0);
  dims.push_back(a.dims[2 * a.rank() - 3 - a_axis]);
  dims.push_back(b.dims[2 * b.rank() - 3 - b_axis]);
  const std::string batching = batch.empty()
                                   ? ""
                                   : "lhs_batching_dimensions = [" + list(batch) +
                                         "], rhs_batching_dimensions = [" + list(batch) + "], ";
  return a.writer->op("dot_general", {a, b}, ir::math_type(a.dtype), dims,
                      "dot_dimension_numbers = #stablehlo.dot<" + batching +
                          "lhs_contracting_dimensions = [" + list({a_axis}) +
                          "], rhs_contracting_dimensions = [" + list({b_axis}) + "]>, " +
                          kFullPrecision);
}

// What attention and its gradient share. In dot products, the heads of queries that share a head of
// keys are stacked: [batch, shared head, head and query, ...].
struct Attention {
  explicit Attention(const LibraryCall& call)
      : in(call.inputs),
        writer(*in[0].writer),
        query(widen(in[ir::kQuery])),
        key(widen(in[ir::kKey])),
        value(widen(in[ir::kValue])),
        scale(convert(in[ir::kScale], DType::F32)) {
    logits = unstacked(dot(stacked(query), 3, key, 3)) * scale;
    if (in[ir::kBias].rank() > 0) logits = logits + widen(in[ir::kBias]);
    if (!call.node.as<ir::AttentionAttrs>().causal) return;
    const auto along = [&](int axis) { return iota(writer, DType::I32, logits.dims, axis); };
    logits = select(compare("LE", along(3), along(2)), logits, logits.like(-kInfinity));
  }

  Tensor stacked(const Tensor& x) const {
    return reshape(x, {x.dims[0], key.dims[1], x.dims[1] / key.dims[1] * x.dims[2], x.dims[3]});
  }
  Tensor unstacked(const Tensor& x) const {
    return reshape(x, {query.dims[0], query.dims[1], query.dims[2], x.dims[3]});
  }
  static Tensor by_position(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }
  static Tensor over_rows(Combine combine, const Tensor& x) {
    return reduce(combine, x, {x.dims[0], x.dims[1], x.dims[2], 1});
  }

  // This must match the CPU's mask, where rows are padded and one counter serves two elements.
  Tensor mask(const Tensor& p) const {
    const Dims& n = logits.dims;
    const int64_t row = ir::counters_per_query(n[3]);
    const Tensor number =
        expand(positions(writer, {n, {n[1] * n[2] * row, n[2] * row, row, 1}}, DType::I64), n);
    const Tensor odd = number & number.like(1);
    const Tensor bits = philox(number - odd + in[ir::kDropoutCounter], in[ir::kDropoutKey]);
    const Tensor word =
        pointwise("shift_right_logical", {bits, odd * odd.like(32)}) & bits.like(0xffffffff);
    const Tensor threshold = pointwise("minimum", {p * p.like(0x1p32), p.like(0x1p32 - 1)});
    const Tensor kept = select(compare("LT", p, p.like(1)), p.like(1) / (p.like(1) - p), p.like(0));
    return select(compare("LT", word, convert(threshold, DType::I64)), logits.like(0),
                  convert(kept, DType::F32));
  }

  // What dropout multiplies the weights by. If it is zero, its input is empty.
  Tensor dropout() const { return in[ir::kDropout] ? mask(in[ir::kDropout]) : logits.like(1); }

  const Tensors& in;
  Writer& writer;
  Tensor query, key, value, scale, logits;
};

Tensors matmul(const LibraryCall& call) {
  const Tensor &a = call.inputs[0], &b = call.inputs[1];
  if (a.dims[0] > 1) return {dot(a, 2, b, 1)};
  return {dot(reshape(a, {a.dims[1], a.dims[2]}), 1, reshape(b, {b.dims[1], b.dims[2]}), 0)};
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
  return {dot(scaled(call.inputs[0], attrs.left_scales), 1, scaled(codes, attrs.scales), 1)};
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
  std::string padding;
  for (size_t i = 0; i < ones.size(); ++i)
    padding += (i == 0 ? "[" : ", [") + list({before[i], after[i]}) + "]";
  if (image.dtype != kernel.dtype) image = widen(image), kernel = widen(kernel);
  return {image.writer->op("convolution", {image, kernel}, DType::F32, dims,
                           "dimension_numbers = #stablehlo.conv<" + axes + ">, " +
                               array("window_strides", steps) + ", padding = dense<[" + padding +
                               "]> : tensor<" + std::to_string(ones.size()) + "x2xi64>, " +
                               array("lhs_dilation", image_dilation) + ", " +
                               array("rhs_dilation", kernel_dilation) +
                               ", feature_group_count = " + list({by_batch ? 1 : groups}) +
                               " : i64, batch_group_count = " + list({by_batch ? groups : 1}) +
                               " : i64, " + kFullPrecision)};
}

Tensors attention(const LibraryCall& call) {
  const Attention a(call);
  // A row that is masked throughout gets zeros, as in eager.
  const Tensor top = a.over_rows(Combine::Max, a.logits);
  const Tensor shift = select(compare("EQ", top, top.like(-kInfinity)), top.like(0), top);
  const Tensor weights = pointwise("exponential", {a.logits - shift});
  const Tensor sum = a.over_rows(Combine::Sum, weights);
  const Tensor total = select(compare("EQ", sum, sum.like(0)), sum.like(1), sum);
  const Tensor output = dot(a.stacked(weights / total * a.dropout()), 3, a.value, 2);
  return {a.by_position(a.unstacked(output)), a.by_position(shift + pointwise("log", {total}))};
}

Tensors attention_gradient(const LibraryCall& call) {
  const Attention a(call);
  const Tensors& in = call.inputs;
  const Tensor grad = widen(in[ir::kOutputGrad]), dropout = a.dropout();
  const Tensor weights = pointwise("exponential", {a.logits - in[ir::kLogSumExp]});
  const Tensor weight_grad = a.unstacked(dot(a.stacked(grad), 3, a.value, 3)) * dropout;
  const Tensor mean = a.over_rows(Combine::Sum, grad * widen(in[ir::kOutput]));
  const Tensor score_grad = a.stacked(weights * (weight_grad - mean) * a.scale);
  return {a.by_position(a.unstacked(dot(score_grad, 3, a.key, 2))),
          a.by_position(dot(score_grad, 2, a.stacked(a.query), 2)),
          a.by_position(dot(a.stacked(weights * dropout), 2, a.stacked(grad), 2))};
}

// A scan is a reduce_window that ends at each element. Compilers run this form in linear time.
Tensors scan(const LibraryCall& call) {
  const Tensor& x = call.inputs[0];
  const auto [combine, axis] = call.node.as<ir::ScanAttrs>();
  const int64_t length = x.dims[axis];
  const int64_t inner =
      std::accumulate(x.dims.begin() + axis + 1, x.dims.end(), int64_t{1}, std::multiplies());
  const DType wide = ir::is_float(x.dtype) ? DType::F64 : x.dtype;
  const Tensor rows = reshape(convert(x, wide), {x.count() / length / inner, length, inner});
  const Tensor totals =
      x.writer->op("reduce_window", {rows, identity_of(*x.writer, combine, wide)}, wide, rows.dims,
                   array("window_dimensions", {1, length, 1}) + ", padding = dense<[[0, 0], [" +
                       list({length - 1, 0}) + "], [0, 0]]> : tensor<3x2xi64>",
                   combiner(combine, wide));
  return {reshape(elementwise(Op::Cast, x.dtype, {totals}), x.dims)};
}

const LibraryTable kTable = {
    {ir::kMatmul, matmul},
    {ir::kQuantizedMatmul, quantized_matmul},
    {ir::kConv, convolution},
    {ir::kConvInputGrad, convolution},
    {ir::kConvWeightGrad, convolution},
    {ir::kAttention, attention},
    {ir::kAttentionGrad, attention_gradient},
    {ir::kScan, scan},
};

}  // namespace
}  // namespace tarry::pjrt
