// Pooling. Unless the back end has an op for it, it is one slice or gather for each tap of the
// window, which suits any layout of the channels.
#include "ir/library/pool.h"
#include "support/words.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

constexpr int64_t kMostTaps = 64;

// How a window slides along one axis.
struct Slide {
  int axis;
  Int input, output, stride, padding, dilation;
  int64_t taps;
};

// `kernel` is the argument of the window's size, after which come stride and padding.
std::vector<Slide> slides_of(const Args& a, const Shape& input, int axes, int kernel, int dilation,
                             bool ceil_mode) {
  const int rank = static_cast<int>(input.size());
  require((rank == axes + 1 || rank == axes + 2) &&
          numel({input.end() - axes - 1, input.end()}) != 0);
  const Shape sizes = a.integers(kernel, axes), paddings = a.integers(kernel + 2, axes);
  const Shape strides = a[kernel + 1].items.empty() ? sizes : a.integers(kernel + 1, axes);
  const Shape dilations = dilation >= 0 ? a.integers(dilation, axes) : Shape(axes, 1);
  std::vector<Slide> slides;
  for (int i = 0; i < axes; ++i) {
    Slide s{rank - axes + i, input[rank - axes + i], 0, strides[i], paddings[i],
            dilations[i],    sizes[i].fixed()};
    require(s.taps > 0 && s.stride > 0 && s.dilation > 0 && s.padding >= 0 &&
            s.padding <= s.taps / 2);
    const Int room =
        s.input + 2 * s.padding - s.dilation * (s.taps - 1) - 1 + (ceil_mode ? s.stride - 1 : 0);
    require(room >= 0);
    s.output = room / s.stride + 1;
    // The last window must start inside the input or its left padding.
    if (ceil_mode) s.output = min(s.output, (s.input + s.padding - 1) / s.stride + 1);
    slides.push_back(s);
  }
  return slides;
}

Shape pooled_shape(Shape shape, const std::vector<Slide>& slides) {
  for (const Slide& s : slides) shape[s.axis] = s.output;
  return shape;
}

bool has_pool_op(const Args& a, const Shape& input) {
  return a.features().supports(kPool) && numel(input) != 0 && numel(input) < INT32_MAX;
}

PoolAttrs windows_of(Combine combine, const std::vector<Slide>& slides) {
  PoolAttrs attrs{combine, std::vector<PoolAxis>(slides[0].axis)};
  for (const Slide& s : slides) {
    const Int end = (s.output - 1) * s.stride + (s.taps - 1) * s.dilation + 1 - s.padding;
    attrs.axes.push_back({s.taps, s.stride, s.dilation, s.padding, max(end - s.input, Int(0))});
  }
  return attrs;
}

// For one tap, a position on each pooled axis, and whether it lies within the array.
struct Tap {
  std::vector<Value> positions;
  Value inside;
  Words choices = {};  // the tap's number along each axis

  Value of(X x) const { return gather_last_axes(x, positions); }
};

// Visits every combination of `counts[i]` choices for axis i, in row-major order.
void for_each_tap(const Words& counts,
                  const std::function<std::pair<Value, Value>(int, int64_t)>& position,
                  const std::function<void(const Tap&)>& visit, const Tap& so_far = {}) {
  const int i = static_cast<int>(so_far.positions.size());
  if (i == std::ssize(counts)) return visit(so_far);
  for (int64_t choice = 0; choice < counts[i]; ++choice) {
    const auto [at, inside] = position(i, choice);
    Tap tap = {so_far.positions, i == 0 ? inside : so_far.inside & inside, so_far.choices};
    tap.choices.push_back(choice);
    tap.positions.push_back(at);
    for_each_tap(counts, position, visit, tap);
  }
}

// The elements that the tap reads in an array with this window, wherever it lies within that.
Value shifted(Value x, const std::vector<Slide>& slides, const Tap& tap) {
  for (size_t i = 0; i < slides.size(); ++i) {
    const Slide& s = slides[i];
    x = slice(x, s.axis, tap.choices[i] * s.dilation - s.padding, s.output, s.stride);
  }
  return x;
}

// Visits each tap with the elements of `x` that it reads.
void for_each_input(X x, const std::vector<Slide>& slides,
                    const std::function<void(const Tap&, X elements)>& visit) {
  const Shape output = pooled_shape(x.shape(), slides);
  const bool stays_inside = std::ranges::all_of(slides, [](const Slide& s) {
    return s.padding == 0 && (s.output - 1) * s.stride + (s.taps - 1) * s.dilation < s.input;
  });
  Words counts;
  for (const Slide& s : slides) counts.push_back(s.taps);
  require(numel({counts.begin(), counts.end()}) <= kMostTaps, "the window has more than 64 taps");
  for_each_tap(
      counts,
      [&](int i, int64_t tap) {
        const Slide& s = slides[i];
        const Value at = iota(output, s.axis, tap * s.dilation - s.padding, s.stride);
        return std::pair(
            at, stays_inside ? constant(1, DType::Bool) : (at >= 0) & (at < size_value(s.input)));
      },
      [&](const Tap& tap) { visit(tap, stays_inside ? shifted(x, slides, tap) : tap.of(x)); });
}

// The outputs whose windows span each input position, in the order in which eager adds them up.
void for_each_output(const Shape& input, const std::vector<Slide>& slides,
                     const std::function<void(const Tap&)>& visit) {
  Words counts;
  for (const Slide& s : slides)
    counts.push_back((s.dilation * (s.taps - 1) / s.stride + 1).fixed());
  require(numel({counts.begin(), counts.end()}) <= kMostTaps, "the window has more than 64 taps");
  for_each_tap(
      counts,
      [&](int i, int64_t choice) {
        const int64_t back = counts[i] - 1 - choice;
        const Slide& s = slides[i];
        const Value padded = iota(input, s.axis, s.padding),
                    at = padded / size_value(s.stride) - static_cast<double>(back);
        const Value reaches =
            padded - at * size_value(s.stride) <= size_value(s.dilation * (s.taps - 1));
        return std::pair(index_within(at, s.input + s.dilation * s.taps),
                         (at >= 0) & (at < size_value(s.output)) & reaches);
      },
      visit);
}

Int count_taps(const std::vector<Slide>& slides) {
  Int taps = 1;
  for (const Slide& s : slides) taps *= s.taps;
  return taps;
}

// The maxima of large windows and their positions, found along one axis after another. `taps_of`
// puts the elements of each window along an axis side by side, on an extra leading axis. They may
// repeat.
Results window_maxima(X x, int axes, const std::function<Value(X, int axis)>& taps_of) {
  const Shape plane(x.shape().end() - axes, x.shape().end());
  const Value numbers = index_within(element_numbers(plane), numel(plane));
  // The least key wins, which is that of the first maximum or the last NaN.
  Value best = unsqueeze(x, 0), key = where(isnan(best), -1 - numbers, numbers);
  for (int axis = x.rank() - axes; axis < x.rank(); ++axis) {
    const Value values = taps_of(best, axis);
    best = amax(values, {0});
    key = amin(where((values == best) | isnan(values), taps_of(key, axis),
                     identity_of(Combine::Min, key.dtype)),
               {0});
  }
  return {squeeze(best, 0), squeeze(cast(maximum(key, -1 - key), DType::I64), 0)};
}

Value positions_of_taps(const Slide& s, const Shape& output) {
  return along(iota({s.taps}, 0), 0, static_cast<int>(output.size()) + 1) +
         iota(output, s.axis, 0 - s.padding, s.stride);
}

template <int kAxes>
Results max_pool(const Args& a) {
  a.require_dtype(0, a.dtype(0) != DType::Bool);
  const Value x = a.tensor(0);
  const std::vector<Slide> slides = slides_of(a, x.shape(), kAxes, 1, 4, a.flag(5));
  const Shape shape = pooled_shape(x.shape(), slides);
  if (has_pool_op(a, x.shape())) {
    const Value numbers =
        expand(element_numbers({x.shape().end() - kAxes, x.shape().end()}), x.shape());
    const PoolAttrs windows = windows_of(Combine::Max, slides);
    return {pool(kPool, {x}, windows), pool(kPoolPosition, {x, numbers}, windows)};
  }
  // Without dilation, a position that is clamped repeats one of the window, which changes nothing.
  const bool dense = std::ranges::all_of(slides, [](const Slide& s) { return s.dilation == 1; });
  if (dense && count_taps(slides) > kMostTaps) {
    return window_maxima(x, kAxes, [&](X y, int axis) {
      return gather(indexed_along(y, axis + 1),
                    {positions_of_taps(slides[axis - slides[0].axis], shape)});
    });
  }
  Value best = identity_of(Combine::Max, x.dtype), where_best;
  for_each_input(x, slides, [&](const Tap& tap, X candidate) {
    Value position = integer_constant(0), wins = (candidate > best) | isnan(candidate);
    for (int i = 0; i < kAxes; ++i) {
      const Value last = size_value(slides[i].input - 1);
      position =
          position * size_value(slides[i].input) + minimum(maximum(tap.positions[i], 0), last);
    }
    if (dense) {
      where_best = where_best ? where(wins, position, where_best) : position;
      best = maximum(candidate, best);
    } else {
      if (!where_best) where_best = integer_constant(-1);
      where_best = where(tap.inside & (wins | (where_best < 0)), position, where_best);
      best = where(tap.inside & wins, candidate, best);
    }
  });
  return {expand(best, shape), expand(where_best, shape)};
}

// Adds each gradient to the element that its window has chosen. The result lies as `grad` does.
Value scatter_to_chosen(X grad, X chosen, const Shape& shape, int axes) {
  const int first = grad.rank() - axes;
  Shape planes(shape.begin(), shape.begin() + first);
  const Int area = numel({shape.begin() + first, shape.end()});
  const bool channels_last = stride_order(grad.window).back() == first - 1;
  planes.insert(planes.end() - (channels_last ? 1 : 0), area);
  const Place total = scratch(planes, grad.dtype);
  write(total, constant(0, grad.dtype));
  const int plane_axis = channels_last ? first - 1 : first;
  Place targets = move_axis(total, plane_axis, 0);
  while (targets.rank() <= grad.rank()) targets = unsqueeze(targets, targets.rank());
  scatter(expand_after(targets, 1, grad.shape()), {chosen}, grad, Combine::Sum);
  return reshape(move_axis(finished(total), plane_axis, first), shape);
}

template <int kAxes>
Results max_pool_backward(const Args& a) {
  const Value grad = a.floats(0, a.dtype(1)), chosen = a.tensor(7);
  const Shape& shape = a.shape(1);
  const std::vector<Slide> slides = slides_of(a, shape, kAxes, 2, 5, a.flag(6));
  require(grad.shape() == pooled_shape(shape, slides) && chosen.shape() == grad.shape() &&
          chosen.dtype == DType::I64);
  if (has_pool_op(a, shape) || count_taps(slides) > kMostTaps)
    return scatter_to_chosen(grad, chosen, shape, kAxes);
  const Value position = element_numbers({shape.end() - kAxes, shape.end()});
  Value total = constant(0, grad.dtype);
  for_each_output(shape, slides, [&](const Tap& tap) {
    total = total + where(tap.inside & (tap.of(chosen) == position), tap.of(grad), 0);
  });
  return expand(total, shape);
}

template <int kAxes>
Results adaptive_max_pool(const Args& a) {
  const Value x = a.floats(0);
  require((x.rank() == kAxes + 1 || x.rank() == kAxes + 2) && numel(x.shape()) != 0 &&
          std::ssize(a[1].items) == kAxes);
  Shape shape = x.shape();
  std::ranges::copy(a.integers(1), shape.end() - kAxes);
  for (Int size : shape) require(size > 0, "the result is empty");
  return window_maxima(x, kAxes, [&](X y, int axis) {
    if (x.size(axis) % shape[axis] == 0) {
      Shape split(y.shape().begin() + 1, y.shape().end());
      split[axis] = shape[axis];
      split.insert(split.begin() + axis + 1, x.size(axis) / shape[axis]);
      return move_axis(reshape(y, split), axis + 1, 0);
    }
    const auto [start, end] = overlap(iota(shape, axis), shape[axis], x.size(axis));
    const Value taps =
        along(iota({longest_overlap(shape[axis], x.size(axis))}, 0), 0, x.rank() + 1);
    return gather(indexed_along(y, axis + 1),
                  {index_within(minimum(start + taps, end - 1), x.size(axis))});
  });
}

template <int kAxes>
Results adaptive_max_pool_backward(const Args& a) {
  const Value grad = a.floats(0, a.dtype(1)), chosen = a.tensor(2);
  const Shape& shape = a.shape(1);
  require(grad.rank() == std::ssize(shape) &&
          (grad.rank() == kAxes + 1 || grad.rank() == kAxes + 2) && numel(shape) != 0 &&
          numel(grad.shape()) != 0 && chosen.shape() == grad.shape() &&
          chosen.dtype == DType::I64 &&
          std::equal(shape.begin(), shape.end() - kAxes, grad.shape().begin()));
  return scatter_to_chosen(grad, chosen, shape, kAxes);
}

// What each output's sum is divided by. The override follows the argument `include_pad`.
Value divisor(const Args& a, int include_pad, const Shape& output, const std::vector<Slide>& slides,
              DType dtype) {
  if (a.has(include_pad + 1)) {
    require(a.integer(include_pad + 1) != 0);
    return size_value(a.integer(include_pad + 1), dtype);
  }
  Value count = integer_constant(1);
  for (const Slide& s : slides) {
    const Int margin = a.flag(include_pad) ? s.padding : 0;
    const Value start = iota(output, s.axis, 0 - s.padding, s.stride);
    count = count * (minimum(start + static_cast<double>(s.taps), size_value(s.input + margin)) -
                     maximum(start, size_value(0 - margin)));
  }
  return cast(count, dtype);
}

// The three-dimensional op refuses a window that is larger than the unpadded input.
std::vector<Slide> average_slides(const Args& a, const Shape& input, int axes, int kernel) {
  std::vector<Slide> slides = slides_of(a, input, axes, kernel, -1, a.flag(kernel + 3));
  for (const Slide& s : slides) require(axes == 2 || s.input >= s.taps);
  return slides;
}

// A window with too many taps is summed along one axis after another, with a loop over the taps.
Value window_sums(X x, const Shape& output, const std::vector<Slide>& slides) {
  if (count_taps(slides) <= kMostTaps) {
    Value total = constant(0, math_type(x.dtype));
    for_each_input(x, slides, [&](const Tap& tap, X elements) {
      total = total + where(tap.inside, widen(elements), 0);
    });
    return total;
  }
  Value total = unsqueeze(x, 0);
  for (const Slide& s : slides) {
    const Value at = positions_of_taps(s, output);
    const Value picked = widen(gather(indexed_along(total, s.axis + 1), {at}));
    total = sum(where((at >= 0) & (at < size_value(s.input)), picked, 0), {0});
  }
  return squeeze(total, 0);
}

template <int kAxes>
Results average_pool(const Args& a) {
  a.require_dtype(0, (is_float(a.dtype(0)) && (kAxes == 2 || !is_half(a.dtype(0)))) ||
                         a.dtype(0) == DType::I64);
  const Value x = a.tensor(0);
  const std::vector<Slide> slides = average_slides(a, x.shape(), kAxes, 1);
  const Shape shape = pooled_shape(x.shape(), slides);
  const Value total = has_pool_op(a, x.shape())
                          ? pool(kPool, {widen(x)}, windows_of(Combine::Sum, slides))
                          : window_sums(x, shape, slides);
  return expand(cast(total / divisor(a, 5, shape, slides, total.dtype), x.dtype), shape);
}

template <int kAxes>
Results average_pool_backward(const Args& a) {
  const Value grad = widen(a.floats(0, a.dtype(1)));
  const std::vector<Slide> slides = average_slides(a, a.shape(1), kAxes, 2);
  require(grad.shape() == pooled_shape(a.shape(1), slides));
  const Value shares = cast(grad / divisor(a, 6, grad.shape(), slides, grad.dtype), a.dtype(1));
  if (has_pool_op(a, a.shape(1))) {
    PoolAttrs windows = windows_of(Combine::Sum, slides);
    for (const Slide& s : slides) {
      windows.axes[s.axis] = {.taps = s.taps,
                              .before = s.taps - 1 - s.padding,
                              .after = s.input + s.padding - (s.output - 1) * s.stride - 1,
                              .spread = s.stride};
    }
    return cast(pool(kPool, {widen(shares)}, windows), shares.dtype);
  }
  Value total = constant(0, shares.dtype);
  for_each_output(a.shape(1), slides,
                  [&](const Tap& tap) { total = total + where(tap.inside, tap.of(shares), 0); });
  return expand(total, a.shape(1));
}

const Table kTable = {
    {"max_pool2d_with_indices", max_pool<2>, kMemoryFormat},
    {"max_pool3d_with_indices", max_pool<3>, kMemoryFormat},
    {"max_pool2d_with_indices_backward", max_pool_backward<2>, kMemoryFormat},
    {"max_pool3d_with_indices_backward", max_pool_backward<3>, kMemoryFormat},
    {"adaptive_max_pool2d", adaptive_max_pool<2>, kMemoryFormat},
    {"adaptive_max_pool3d", adaptive_max_pool<3>},
    {"adaptive_max_pool2d_backward", adaptive_max_pool_backward<2>, kMemoryFormat},
    {"adaptive_max_pool3d_backward", adaptive_max_pool_backward<3>},
    {"avg_pool2d", average_pool<2>, kMemoryFormat},
    {"avg_pool3d", average_pool<3>},
    {"avg_pool2d_backward", average_pool_backward<2>, kMemoryFormat},
    {"avg_pool3d_backward", average_pool_backward<3>},
};

}  // namespace
}  // namespace tarry::ops
