// Convolutions over one to three axes, plain and transposed.
#include "ir/library/convolution.h"
#include "torch/ops/im2col.h"
#include "torch/ops/reduction.h"

namespace tarry::ops {
namespace {

Value convolve(Op op, X a, X b, const ConvAttrs& attrs) {
  return a.dtype == DType::F64 ? convolve_by_matmul(op, a, b, attrs)
                               : library_op(op, {a, b}, attrs)[0];
}

// A plain convolution and its two gradients, on arrays that are [batch, channel, axes...].
// A transposed convolution is the same with input and output exchanged.
class Convolution {
 public:
  // `first` is the argument of the stride, after which come padding, dilation, transposed,
  // output_padding and groups.
  Convolution(const Args& a, int input, int first)
      : transposed(a.flag(first + 3)), axes_(static_cast<int>(a.shape(input).size()) - 2) {
    require(axes_ >= 1 && axes_ <= 3);
    require(a.shape(input + 1).size() == a.shape(input).size());
    a.require_dtype(input, is_float(a.dtype(input)));
    a.require_dtype(input + 1, a.dtype(input + 1) == a.dtype(input));
    const Shape x = planar(a.shape(input), 2, 1),
                w = weight_shape = planar(a.shape(input + 1), 2, 1);
    const Int groups = a.integer(first + 5);
    require(numel(x) != 0 && numel(w) != 0, "the input or the weight is empty");
    require(groups > 0 && w[0] % groups == 0 && x[1] == (transposed ? w[0] : w[1] * groups));
    // With several filters for each channel, the channels are repeated, so that each has one.
    depthwise_ = a.features().plain_depthwise && w[1] == 1 &&
                 w[0] <= (groups == 1 ? kMostRepeatsOfOne : kMostRepeats * groups);
    if (depthwise_) repeats_ = w[0] / groups;
    const auto pair = [&](int i, Int idle) { return planar(a.integers(i, axes_), 0, idle); };
    const Shape stride = pair(first, 1), padding = pair(first + 1, 0),
                dilation = pair(first + 2, 1), extra = pair(first + 4, 0);
    attrs_ = {stride, padding, dilation, groups * repeats_};
    Shape y = {x[0], transposed ? w[1] * groups : w[0]};
    for (int i = 0; i < std::ssize(stride); ++i) {
      require(stride[i] > 0 && padding[i] >= 0 && dilation[i] > 0 && extra[i] >= 0);
      a.require(first + 4, extra[i] == 0 || extra[i] < stride[i], "is not less than the stride");
      const Int reach = attrs_.reach(i, w[2 + i]);
      require(transposed || x[2 + i] >= reach);
      y.push_back(transposed ? (x[2 + i] - 1) * stride[i] + reach + extra[i]
                             : attrs_.output_size(i, x[2 + i], w[2 + i]));
      require(y.back() > 0);
    }
    input_shape = transposed ? y : x;
    output_shape = transposed ? x : y;
  }

  Value forward(X input, X weight) const { return images(kConv, repeated(input), weight, attrs_); }
  Value input_gradient(X grad, X weight) const {
    Value all = images(kConvInputGrad, grad, weight, of_gradient(input_shape));
    if (repeats_ == 1) return all;
    Shape shape = input_shape;
    shape.insert(shape.begin() + 2, repeats_);
    return squeeze(sum(reshape(all, shape), {2}), 2);
  }
  Value weight_gradient(X grad, X input) const {
    return convolve(kConvWeightGrad, channels_last(grad), channels_last(repeated(input)),
                    of_gradient(weight_shape));
  }

  Value with_height(X x) const { return axes_ == 1 ? unsqueeze(x, 2) : x; }
  Value as_given(X x, DType dtype) const { return cast(axes_ == 1 ? squeeze(x, 2) : x, dtype); }

  bool transposed;
  Shape input_shape, output_shape, weight_shape;

 private:
  Shape planar(Shape shape, int position, Int idle) const {
    if (axes_ == 1) shape.insert(shape.begin() + position, idle);
    return shape;
  }

  Value channels_last(X x) const { return move_axis(depthwise_ ? widen(x) : x, 1, x.rank() - 1); }

  Value repeated(X x) const {
    if (repeats_ == 1) return x;
    const int last = x.rank() - 1;
    const Value pixels = move_axis(x, 1, last);
    Shape wide = pixels.shape(), flat = wide;
    wide.push_back(repeats_);
    flat.back() *= repeats_;
    return move_axis(reshape(expand(unsqueeze(pixels, last + 1), wide), flat), last, 1);
  }

  ConvAttrs of_gradient(const Shape& shape) const {
    ConvAttrs attrs = attrs_;
    attrs.result_size = {shape.begin() + 2, shape.end()};
    return attrs;
  }

  Value images(Op op, X x, X weight, const ConvAttrs& attrs) const {
    return move_axis(convolve(op, channels_last(x), weight, attrs), x.rank() - 1, 1);
  }

  static constexpr int64_t kMostRepeats = 8, kMostRepeatsOfOne = 4;

  int axes_;
  bool depthwise_;
  Int repeats_ = 1;
  ConvAttrs attrs_;
};

Results convolution(const Args& a) {
  const Convolution c(a, 0, 3);
  const Value x = c.with_height(a.tensor(0)), weight = c.with_height(a.tensor(1));
  Value y = c.transposed ? c.input_gradient(x, weight) : c.forward(x, weight);
  if (a.has(2)) {
    require(a.shape(2) == Shape{y.size(1)});
    y = y + along(widen(a.floats(2, x.dtype)), 1, y.rank());
  }
  return c.as_given(y, x.dtype);
}

Results convolution_backward(const Args& a) {
  const Convolution c(a, 1, 4);
  const DType dtype = a.dtype(1);
  require(a.shape(0).size() == a.shape(1).size());
  const Value grad = c.with_height(a.floats(0, dtype)), x = c.with_height(a.tensor(1)),
              weight = c.with_height(a.tensor(2));
  require(grad.shape() == (c.transposed ? c.input_shape : c.output_shape));
  const Args wanted = a.list(10);
  Results results(3);
  const Axes pixels = axes_except(1, grad.rank());
  if (wanted.flag(2)) results[2] = drop_axes(cast(sum(widen(grad), pixels), dtype), pixels);
  if (wanted.flag(1))
    results[1] =
        c.as_given(c.transposed ? c.weight_gradient(x, grad) : c.weight_gradient(grad, x), dtype);
  if (wanted.flag(0))
    results[0] =
        c.as_given(c.transposed ? c.forward(grad, weight) : c.input_gradient(grad, weight), dtype);
  return results;
}

constexpr Traits kTraits = {.layout = Layout::MemoryFormat, .products = Products::Convolution};

const Table kTable = {
    // `convolution` calls this one, which is the one that TorchScript's tracer records.
    {"_convolution", convolution, kTraits},
    {"convolution_backward", convolution_backward, kTraits},
};

}  // namespace
}  // namespace tarry::ops
