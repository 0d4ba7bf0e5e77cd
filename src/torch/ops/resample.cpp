// Padding, upsampling and adaptive pooling: along one axis after another, each output is a weighted
// sum of some inputs. Most gradients scatter to the same positions with the same weights.
#include <algorithm>

#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

// A tap's arrays have an extra leading axis, which is summed over.
struct Tap {
  Value position, weight = {}, counts = {};

  Value weigh(X x) const {
    const Value weighed = weight ? widen(x) * weight : x;
    return counts ? where(counts, weighed, 0) : weighed;
  }
};

// One of the resampled axes, and the op's arguments as the forward op numbers them.
struct Line {
  const Args& a;
  int shift;         // the offset from that numbering to this op's
  int number, axes;  // which of how many resampled axes it is
  int rank;
  Int input, output;
  DType dtype;

  Value outputs(Int start = 0) const { return along(iota({output}, 0, start), axis(), rank + 1); }
  // A scale may put a position anywhere, so it is held near the axis before it is narrowed.
  Value index(X position) const {
    const Value end = size_value(input + 2, position.dtype);
    return index_within(minimum(maximum(position, -4), end), input);
  }
  int axis() const { return rank - axes + number + 1; }
};

using Taps = std::vector<Tap>;
using Method = Taps (*)(const Line&);

// The last axis is picked from element by element, and the others row by row. So its turn comes
// while the array is smallest.
Axes order_of_axes(int axes, const Shape& from, const Shape& to) {
  Axes order = all_axes(axes);
  if (axes > 1 && to.back() > from.back()) std::ranges::reverse(order);
  return order;
}

Value resample(const Args& a, int axes, const Shape& shape, Method method) {
  Value x = unsqueeze(a.tensor(0), 0);
  for (int i : order_of_axes(axes, a.shape(0), shape)) {
    const int rank = static_cast<int>(shape.size()), axis = rank - axes + i;
    Value total;
    for (const Tap& tap :
         method({a, 0, i, axes, rank, x.size(axis + 1), shape[axis], a.dtype(0)})) {
      const Value term = tap.weigh(gather(indexed_along(x, axis + 1), {tap.position}));
      total = total ? total + term : term;
    }
    x = sum(total, {0});
  }
  return cast(squeeze(x, 0), a.dtype(0));
}

// Eager adds half types up one rounding at a time, which only its own kernel can repeat.
Value gradient(const Args& a, int shift, int axes, const Shape& input, Method method) {
  a.require_dtype(0, !is_half(a.dtype(0)));
  require(a.shape(0).size() == input.size());
  Value grad = unsqueeze(a.floats(0), 0);
  const Axes layout = stride_order(unsqueeze(a.place(0), 0).window);
  for (int i : order_of_axes(axes, a.shape(0), input)) {
    const int rank = static_cast<int>(input.size()), axis = rank - axes + i + 1;
    Shape shape = grad.shape();
    const Line line{a, shift, i, axes, rank, input[axis - 1], shape[axis], grad.dtype};
    shape[axis] = line.input;
    Place total = scratch(shape, grad.dtype);
    total.window = laid_out(shape, layout);
    write(permute(total, layout), constant(0, grad.dtype));
    for (const Tap& tap : method(line)) {
      const Shape terms = broadcast_shapes(grad.shape(), tap.position.shape());
      scatter(expand_after(indexed_along(total, axis), 1, terms), {tap.position}, tap.weigh(grad),
              Combine::Sum);
    }
    grad = finished(total);
  }
  return squeeze(grad, 0);
}

// `input` with its last axes replaced. Only the batch may be empty.
Shape resized(Shape input, const Shape& sizes) {
  const auto others = std::ssize(input) - std::ssize(sizes);
  require((others == 1 || others == 2) && numel({input.begin() + others - 1, input.end()}) != 0);
  for (Int size : sizes) require(size > 0, "the result is empty");
  std::ranges::copy(sizes, input.begin() + others);
  return input;
}

// The paddings come in pairs, those of the last axis first.
Int padding(const Line& l, int side) {
  return l.a.integers(1 + l.shift)[2 * (l.axes - 1 - l.number) + side];
}

Taps reflect(const Line& l) {
  require(padding(l, 0) < l.input && padding(l, 1) < l.input);
  const Value last = size_value(l.input - 1);
  return {{l.index(last - abs(last - abs(l.outputs() - size_value(padding(l, 0)))))}};
}

// Gathers and scatters clamp their indices.
Taps replicate(const Line& l) { return {{l.outputs(0 - padding(l, 0))}}; }

Shape padded(const Shape& input, const Shape& paddings, int axes) {
  require(std::ssize(paddings) == 2 * axes && std::ssize(input) > axes);
  Shape sizes(input.end() - axes, input.end());
  for (int i = 0; i < 2 * axes; ++i) sizes[axes - 1 - i / 2] += paddings[i];
  return resized(input, sizes);
}

template <int kAxes, Method kMethod>
Results pad(const Args& a) {
  a.require_dtype(0, a.dtype(0) != DType::Bool);
  const Shape shape = padded(a.shape(0), a.integers(1), kAxes);
  const int rank = static_cast<int>(shape.size());
  std::vector<Value> positions;
  for (int i = 0, axis = rank - kAxes; i < kAxes; ++i, ++axis) {
    const Line line{a, 0, i, kAxes, rank, a.shape(0)[axis], shape[axis], a.dtype(0)};
    positions.push_back(squeeze(kMethod(line)[0].position, 0));
  }
  return gather_last_axes(a.tensor(0), positions);
}

template <int kAxes, Method kMethod>
Results pad_backward(const Args& a) {
  require(a.shape(0) == padded(a.shape(1), a.integers(2), kAxes) && a.dtype(0) == a.dtype(1));
  return gradient(a, 1, kAxes, a.shape(1), kMethod);
}

// The inputs that overlap each output. A few are taps of their own, which fuse better than a sum.
Taps overlapping(const Line& l, const std::function<Value(X input)>& count_for) {
  const std::array<Value, 2> range = overlap(l.outputs(), l.output, l.input);
  const Value &start = range[0], &end = range[1];
  const auto tap = [&](X position) {
    return Tap{position, 1 / cast(count_for(position), math_type(l.dtype)), position < end};
  };
  const Int longest = longest_overlap(l.output, l.input);
  for (const int count : {2, 4, 8, 12}) {
    if (longest > count) continue;
    Taps taps;
    for (int i = 0; i < count; ++i) taps.push_back(tap(start + i));
    return taps;
  }
  return {tap(start + along(iota({longest}, 0), 0, l.rank + 1))};
}

Value window_length(X at, Int windows, Int size) {
  const auto [start, end] = overlap(at, windows, size);
  return end - start;
}

Taps adaptive_average(const Line& l) {
  Value length = window_length(l.outputs(), l.output, l.input);
  return overlapping(l, [&](X) { return length; });
}

// The gradient reads from the windows that each element lies in.
Taps adaptive_spread(const Line& l) {
  return overlapping(l, [&](X window) { return window_length(window, l.input, l.output); });
}

template <int kAxes>
Results adaptive_pool(const Args& a) {
  // Over three axes, eager adds half types up one rounding at a time.
  a.require_dtype(0, is_float(a.dtype(0)) && (kAxes == 2 || !is_half(a.dtype(0))));
  require(std::ssize(a[1].items) == kAxes);
  return resample(a, kAxes, resized(a.shape(0), a.integers(1)), adaptive_average);
}

template <int kAxes>
Results adaptive_pool_backward(const Args& a) {
  const Shape& output = a.shape(0);
  require(std::ssize(output) > kAxes && a.dtype(0) == a.dtype(1) &&
          output == resized(a.shape(1), {output.end() - kAxes, output.end()}));
  a.require_dtype(0, is_float(a.dtype(0)) && !is_half(a.dtype(0)));
  return resample(a, kAxes, a.shape(1), adaptive_spread);
}

// How far apart the outputs are, in inputs. `scales` is the argument of the first axis's scale.
Value spacing(const Line& l, int scales, DType dtype) {
  const int given = scales + l.shift + l.number;
  if (!l.a.has(given)) return size_value(l.input, dtype) / size_value(l.output, dtype);
  l.a.require(given, l.a[given].sample() > 0, "is not positive");
  // At these sizes, some of eager's kernels ignore a scale that says otherwise.
  for (int factor : {1, 2})
    l.a.require(given, l.output != l.input * factor || l.a.equals(given, factor),
                "is not the ratio of the sizes");
  return cast(1 / l.a.scalar(given, DType::F64), dtype);
}

Taps nearest(const Line& l) {
  l.a.require_dtype(
      0, l.dtype != DType::F64);  // eager's kernels differ in how they round its positions
  return {{l.index(cast(l.outputs(), DType::F32) * spacing(l, 2, DType::F32))}};
}

// Where each output lies among the inputs. For half types, eager's kernels differ in that.
Value source(const Line& l) {
  l.a.require_dtype(0, is_float(l.dtype) && !is_half(l.dtype));
  const Value outputs = cast(l.outputs(), l.dtype);
  if (!l.a.flag(2 + l.shift)) return fma(spacing(l, 3, l.dtype), outputs + 0.5, -0.5);
  return outputs * (size_value(l.input - 1, l.dtype) / size_value(max(l.output - 1, 1), l.dtype));
}

Taps linear(const Line& l) {
  const Value at = maximum(source(l), 0), below = floor(at), index = l.index(below);
  return {{index, 1 - (at - below)}, {index + 1, at - below}};
}

// Keys's cubic convolution.
Taps cubic(const Line& l) {
  constexpr double kA = -0.75;
  const Value at = source(l), below = floor(at), index = l.index(below), t = at - below;
  const auto inner = [](X x) { return ((kA + 2) * x - (kA + 3)) * x * x + 1; };
  const auto outer = [](X x) { return ((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA; };
  return {{index - 1, outer(t + 1)},
          {index, inner(t)},
          {index + 1, inner(1 - t)},
          {index + 2, outer(1 - t + 1)}};
}

template <int kAxes, Method kMethod>
Results upsample(const Args& a) {
  require(std::ssize(a.shape(0)) == kAxes + 2 && std::ssize(a[1].items) == kAxes &&
          (is_float(a.dtype(0)) || a.dtype(0) == DType::U8));
  return resample(a, kAxes, resized(a.shape(0), a.integers(1)), kMethod);
}

template <int kAxes, Method kMethod>
Results upsample_backward(const Args& a) {
  require(std::ssize(a[2].items) == kAxes + 2 && std::ssize(a[1].items) == kAxes &&
          a.shape(0) == resized(a.integers(2), a.integers(1)));
  return gradient(a, 1, kAxes, a.integers(2), kMethod);
}

constexpr Traits kScaled = {.layout = Layout::MemoryFormat, .watches_scalars = true};

const Table kTable = {
    {"reflection_pad1d", pad<1, reflect>},
    {"reflection_pad2d", pad<2, reflect>, kMemoryFormat},
    {"reflection_pad3d", pad<3, reflect>, kMemoryFormat},
    {"reflection_pad1d_backward", pad_backward<1, reflect>},
    {"reflection_pad2d_backward", pad_backward<2, reflect>, kMemoryFormat},
    {"reflection_pad3d_backward", pad_backward<3, reflect>, kMemoryFormat},
    {"replication_pad1d", pad<1, replicate>},
    {"replication_pad2d", pad<2, replicate>, kMemoryFormat},
    {"replication_pad3d", pad<3, replicate>, kMemoryFormat},
    {"replication_pad1d_backward", pad_backward<1, replicate>},
    {"replication_pad2d_backward", pad_backward<2, replicate>, kMemoryFormat},
    {"replication_pad3d_backward", pad_backward<3, replicate>, kMemoryFormat},
    {"_adaptive_avg_pool2d", adaptive_pool<2>, kMemoryFormat},
    {"_adaptive_avg_pool3d", adaptive_pool<3>},
    {"_adaptive_avg_pool2d_backward", adaptive_pool_backward<2>, kMemoryFormat},
    {"_adaptive_avg_pool3d_backward", adaptive_pool_backward<3>},
    {"upsample_nearest1d", upsample<1, nearest>, kScaled},
    {"upsample_nearest2d", upsample<2, nearest>, kScaled},
    {"upsample_nearest3d", upsample<3, nearest>, kScaled},
    {"upsample_nearest1d_backward", upsample_backward<1, nearest>, kScaled},
    {"upsample_nearest2d_backward", upsample_backward<2, nearest>, kScaled},
    {"upsample_nearest3d_backward", upsample_backward<3, nearest>, kScaled},
    {"upsample_linear1d", upsample<1, linear>, kScaled},
    {"upsample_bilinear2d", upsample<2, linear>, kScaled},
    {"upsample_trilinear3d", upsample<3, linear>, kScaled},
    {"upsample_bicubic2d", upsample<2, cubic>, kScaled},
    {"upsample_bicubic2d_backward", upsample_backward<2, cubic>, kScaled},
    {"upsample_linear1d_backward", upsample_backward<1, linear>, kScaled},
    {"upsample_bilinear2d_backward", upsample_backward<2, linear>, kScaled},
    {"upsample_trilinear3d_backward", upsample_backward<3, linear>, kScaled},
};

}  // namespace
}  // namespace tarry::ops
