// Layer, group and batch normalisation.
#include "torch/ops/reduction.h"

namespace tarry::ops {
namespace {

// The dtype of a layer's parameters and statistics: the input's, or float32 beside a half input.
DType parameter_dtype(const Args& a, int input, std::initializer_list<int> parameters) {
  std::optional<DType> dtype;
  for (int i : parameters) {
    if (!a.has(i)) continue;
    a.require(i, a.dtype(i) == dtype.value_or(a.dtype(i)),
              "differs in dtype from the other parameters");
    dtype = a.dtype(i);
  }
  const DType result = dtype.value_or(a.dtype(input));
  a.require_dtype(
      input, is_float(result) && (result == a.dtype(input) || result == math_type(a.dtype(input))));
  return result;
}

// An optional parameter that must have the shape `given`, arranged as `shape`.
Value parameter(const Args& a, int i, const Shape& given, const Shape& shape) {
  if (!a.has(i)) return {};
  a.require(i, a.shape(i) == given, "does not have the shape of the normalised axes or channels");
  return reshape(widen(a.floats(i)), shape);
}

Value affine(Value x, X weight, X bias) {
  if (weight && bias) return fma(x, weight, bias);
  return weight ? x * weight : bias ? x + bias : x;
}

struct Normalised {
  Normalised(X x, const Axes& axes, X epsilon) : centre(mean(x, axes)) {
    const Value deviation = x - centre;
    inverse_deviation = rsqrt(mean(deviation * deviation, axes) + epsilon);
    value = deviation * inverse_deviation;
  }

  Value centre, inverse_deviation, value;
};

// The gradient of `x`, from that of its normalised form.
Value input_gradient(X grad, X normalised, X inverse_deviation, const Axes& axes) {
  const Value along_mean = mean(grad, axes), along_variance = mean(grad * normalised, axes);
  return (grad - fma(normalised, along_variance, along_mean)) * inverse_deviation;
}

int first_normalised_axis(const Shape& input, const Shape& normalised) {
  const int first = static_cast<int>(input.size()) - static_cast<int>(normalised.size());
  require(!normalised.empty() && first >= 0 &&
          Shape(input.begin() + first, input.end()) == normalised);
  return first;
}

Results layer_norm(const Args& a) {
  const DType statistics = parameter_dtype(a, 0, {2, 3});
  const Shape shape = a.integers(1);
  const Value weight = parameter(a, 2, shape, shape), bias = parameter(a, 3, shape, shape),
              x = widen(a.floats(0));
  a.require(1, numel(shape) != 0 || numel(x.shape()) == 0, "is empty");
  const Normalised y(x, axes_between(first_normalised_axis(x.shape(), shape), x.rank()),
                     a.scalar(4, x.dtype));
  const Value centre = numel(shape) == 0 ? full(y.centre.shape(), constant(0, x.dtype)) : y.centre;
  return {cast(affine(y.value, weight, bias), a.dtype(0)), cast(centre, statistics),
          cast(y.inverse_deviation, statistics)};
}

Results layer_norm_backward(const Args& a) {
  const Shape shape = a.integers(2);
  const Value weight = parameter(a, 5, shape, shape), grad = widen(a.floats(0, a.dtype(1))),
              x = widen(a.floats(1));
  const int first = first_normalised_axis(x.shape(), shape);
  Shape rows = x.shape();
  std::fill(rows.begin() + first, rows.end(), 1);
  require(grad.shape() == x.shape());
  const Value inverse_deviation = reshape(cast(a.floats(4), x.dtype), rows);
  const Value normalised = (x - reshape(cast(a.floats(3), x.dtype), rows)) * inverse_deviation;
  const auto total = [&](X terms, int like) {
    return reshape(cast(sum(terms, all_axes(first)), a.dtype(like)), shape);
  };
  const Args wanted = a.list(7);
  Results results(3);
  if (wanted.flag(0)) {
    results[0] = cast(input_gradient(affine(grad, weight, {}), normalised, inverse_deviation,
                                     axes_between(first, x.rank())),
                      a.dtype(1));
  }
  if (wanted.flag(1)) results[1] = total(grad * normalised, 5);
  if (wanted.flag(2)) results[2] = total(grad, 6);
  return results;
}

// Works channel by channel, and only then joins the channels of a group. That way a channels-last
// input keeps its whole rows of channels, however small the groups are.
class Groups {
 public:
  // `first` is the argument N, which C, HxW and the number of groups follow.
  Groups(const Args& a, int first)
      : batch(a.integer(first)),
        channels(a.integer(first + 1)),
        count(a.integer(first + 3)),
        pixels_(a.integer(first + 2)) {
    require(count > 0 && channels % count == 0);
    require(channels * pixels_ != 0 || batch == 0, "the groups are empty");
  }

  Value by_channel(X x) const { return reshape(widen(x), {batch, channels, pixels_}); }
  // From one value for each channel to the mean over each group's elements.
  Value mean_of_sums(X sums) const {
    return sum(reshape(sums, {batch, count, channels / count}), {2}) /
           size_value(channels / count * pixels_, sums.dtype);
  }
  Value for_channels(X by_group) const {
    return reshape(expand(reshape(by_group, {batch, count, 1}), {batch, count, channels / count}),
                   {batch, channels, 1});
  }

  Int batch, channels, count;

 private:
  Int pixels_;
};

Results group_norm(const Args& a) {
  const DType statistics = parameter_dtype(a, 0, {1, 2});
  const Groups g(a, 3);
  const Value weight = parameter(a, 1, {g.channels}, {g.channels, 1}),
              bias = parameter(a, 2, {g.channels}, {g.channels, 1});
  const Value x = g.by_channel(a.floats(0)), centre = g.mean_of_sums(sum(x, {2}));
  const Value shift = g.for_channels(centre), deviation = x - shift;
  const Value inverse_deviation =
      rsqrt(g.mean_of_sums(sum(deviation * deviation, {2})) + a.scalar(7, x.dtype));
  const Value scale = affine(g.for_channels(inverse_deviation), weight, {});
  return {reshape(cast(affine(x - shift, scale, bias), a.dtype(0)), a.shape(0)),
          squeeze(cast(centre, statistics), 2), squeeze(cast(inverse_deviation, statistics), 2)};
}

Results group_norm_backward(const Args& a) {
  const DType statistics = parameter_dtype(a, 1, {2, 3, 4});
  const Groups g(a, 5);
  const Value weight = parameter(a, 4, {g.channels}, {g.channels, 1});
  const Value centre = g.for_channels(widen(a.floats(2))),
              inverse_deviation = g.for_channels(widen(a.floats(3)));
  const Value grad = g.by_channel(a.floats(0, a.dtype(1))), x = g.by_channel(a.floats(1));
  const Value total = sum(grad, {2}), product = sum(grad * (x - centre), {2}) * inverse_deviation;
  const auto over_batch = [&](X terms) {
    return reshape(cast(sum(terms, {0}), statistics), {g.channels});
  };
  const auto over_group = [&](X terms) {
    return g.for_channels(g.mean_of_sums(affine(terms, weight, {}))) * inverse_deviation;
  };
  const Args wanted = a.list(9);
  Results results(3);
  if (wanted.flag(0)) {
    const Value slope = over_group(product) * inverse_deviation, offset = over_group(total);
    const Value scale = affine(inverse_deviation, weight, {});
    results[0] =
        reshape(cast(grad * scale - fma(x - centre, slope, offset), a.dtype(1)), a.shape(1));
  }
  if (wanted.flag(1)) results[1] = over_batch(product);
  if (wanted.flag(2)) results[2] = over_batch(total);
  return results;
}

// An input of batch normalisation, whose parameters run along its second axis.
struct Channels {
  Channels(const Args& a, int input)
      : a(a), x(widen(a.floats(input))), others(axes_except(1, x.rank())), shape(x.rank(), 1) {
    require(x.rank() >= 2);
    a.require(input, count_along(x.shape(), others) != 0, "is empty");
    shape[1] = x.size(1);
  }

  Value get(int i) const { return parameter(a, i, {shape[1]}, shape); }
  Value put(X statistic, DType dtype) const { return reshape(cast(statistic, dtype), {shape[1]}); }

  const Args& a;
  Value x;
  Axes others;
  Shape shape;
};

// `running` is the argument of the running mean, or -1; the running variance follows it.
Results batch_norm(const Args& a, int running, bool training, int momentum) {
  const bool tracks = running >= 0 && a.has(running);
  require(running < 0 || tracks == a.has(running + 1),
          "only one of the running statistics is given");
  const DType statistics =
      tracks ? parameter_dtype(a, 0, {1, 2, running, running + 1}) : parameter_dtype(a, 0, {1, 2});
  const Channels c(a, 0);
  const Value epsilon = a.scalar(momentum + 1, c.x.dtype), weight = c.get(1), bias = c.get(2);
  Value centre, variance;
  if (training) {
    // In float64, both moments are found in one pass. Subtracting one of the samples first avoids
    // cancellation.
    Value origin = c.x;
    for (int axis : c.others) origin = slice(origin, axis, 0, 1);
    const Value offsets = c.x - origin, wide = cast(offsets, moment_type(a, c.x.dtype)),
                shift = mean(wide, c.others);
    const auto mean_square = [&](X x) { return mean(x * x, c.others); };
    variance = cast(a.features().cheap_float64 ? maximum(mean_square(wide) - shift * shift, 0)
                                               : mean_square(wide - shift),
                    c.x.dtype);
    // In bfloat16, eager rounds the sum of squares, and then their mean.
    const auto rounded = [&](X x) {
      return statistics == DType::BF16 ? widen(cast(x, statistics)) : x;
    };
    const Value count = count_of(c.x, c.others), squares = rounded(variance * count);
    if (statistics == DType::BF16) variance = rounded(squares / count);
    centre = cast(cast(origin, wide.dtype) + shift, c.x.dtype);
    if (tracks) {
      const Value rate = a.scalar(momentum, c.x.dtype);
      a.write(running, c.put(rate * rounded(centre) + (1 - rate) * c.get(running), statistics));
      a.write(running + 1,
              c.put(rate * rounded(squares / (count - 1)) + (1 - rate) * c.get(running + 1),
                    statistics));
    }
  } else {
    require(tracks);
    centre = c.get(running), variance = c.get(running + 1);
  }
  // Eager normalises with the statistics as it has stored them.
  const auto stored = [&](X x) { return training ? widen(cast(x, statistics)) : x; };
  centre = stored(centre);
  const Value inverse_deviation = stored(rsqrt(variance + epsilon)),
              scale = affine(inverse_deviation, weight, {});
  const Value y = cast(fma(c.x, scale, affine(-centre, scale, bias)), a.dtype(0)),
              none = full({0}, constant(0, statistics));
  return {y, training ? c.put(centre, statistics) : none,
          training ? c.put(inverse_deviation, statistics) : none};
}

Results batch_norm_backward(const Args& a) {
  const bool training = a.flag(7);
  const DType statistics = parameter_dtype(a, 1, {2, 3, 4, 5, 6});
  const Channels c(a, 1);
  require(a.shape(0) == a.shape(1) && a.has(training ? 5 : 3) && a.has(training ? 6 : 4));
  const Value grad = widen(a.floats(0, a.dtype(1))), deviation = c.x - c.get(training ? 5 : 3);
  const Value inverse_deviation = training ? c.get(6) : rsqrt(c.get(4) + a.scalar(8, c.x.dtype));
  const Value total = sum(grad, c.others), product = sum(deviation * grad, c.others),
              count = count_of(c.x, c.others);
  const Args wanted = a.list(9);
  Results results(3);
  if (wanted.flag(0)) {
    // The deviation is computed again, which costs less than keeping it.
    const Value slope = product * inverse_deviation * inverse_deviation / count;
    const Value centred = training ? grad - total / count - (c.x - c.get(5)) * slope : grad;
    results[0] = cast(centred * affine(inverse_deviation, c.get(2), {}), a.dtype(1));
  }
  if (wanted.flag(1)) results[1] = c.put(product * inverse_deviation, statistics);
  if (wanted.flag(2)) results[2] = c.put(total, statistics);
  return results;
}

// The axes that a weight's norm is taken over. `g` and `dim` are the positions of those arguments.
Axes weight_norm_axes(const Args& a, X v, int g, int dim) {
  a.require_dtype(0, !is_half(v.dtype));
  const int64_t kept = a.integer(dim).fixed();
  require(v.rank() > 0 && numel(v.shape()) != 0 && (kept == 0 || kept == v.rank() - 1));
  Shape shape(v.rank(), 1);
  shape[kept] = v.size(static_cast<int>(kept));
  a.require(g, a.shape(g) == shape, "does not have the shape of the norms");
  return axes_except(static_cast<int>(kept), v.rank());
}

Results weight_norm(const Args& a) {
  const Value v = a.floats(0), norm = sqrt(sum(v * v, weight_norm_axes(a, v, 1, 2)));
  return {v * (a.floats(1, v.dtype) / norm), norm};
}

Results weight_norm_backward(const Args& a) {
  const Value grad = a.floats(0), v = a.floats(1, grad.dtype), norm = a.floats(3, grad.dtype);
  require(grad.shape() == v.shape() && norm.shape() == a.shape(2));
  const Value of_g = sum(grad * v, weight_norm_axes(a, v, 2, 4)) / norm,
              scale = a.floats(2, v.dtype) / norm;
  return {scale * grad - scale * of_g / norm * v, of_g};
}

const Table kTable = {
    {"_weight_norm_interface", weight_norm},
    {"_weight_norm_interface_backward", weight_norm_backward},
    {"native_layer_norm", layer_norm},
    {"native_layer_norm_backward", layer_norm_backward},
    {"native_group_norm", group_norm, kMemoryFormat},
    {"native_group_norm_backward", group_norm_backward, kMemoryFormat},
    {"native_batch_norm _native_batch_norm_legit",
     [](const Args& a) { return batch_norm(a, 3, a.flag(5), 6); }, kMemoryFormat},
    {"_native_batch_norm_legit.no_stats",
     [](const Args& a) { return batch_norm(a, -1, a.flag(3), 4); }, kMemoryFormat},
    {"native_batch_norm_backward", batch_norm_backward, kMemoryFormat},
};

}  // namespace
}  // namespace tarry::ops
