#include "torch/ops/reduction.h"

namespace tarry::ops {
namespace {

enum class Reduction : uint8_t { None, Mean, Sum };

Reduction reduction_of(const Args& a, int i) {
  require(a.integer(i) >= 0 && a.integer(i) <= 2);
  return static_cast<Reduction>(a.integer(i).fixed());
}

Value total(X x) { return reshape(sum(x, all_axes(x.rank())), {}); }

// The arguments (self, target, weight, reduction, ignore_index) of a likelihood, from `first` on.
struct Likelihood {
  Likelihood(const Args& a, int first, bool spatial)
      : dtype(a.dtype(first)), reduction(reduction_of(a, first + 3)) {
    Shape samples = a.shape(first);
    require(is_float(dtype) &&
            (spatial ? samples.size() == 4 : samples.size() == 1 || samples.size() == 2));
    class_axis = samples.size() == 1 ? 0 : 1;
    const Int classes = samples[class_axis];
    samples.erase(samples.begin() + class_axis);
    a.require(first + 1, a.shape(first + 1) == samples, "does not have the shape of the batch");
    a.require_dtype(first + 1, a.dtype(first + 1) == DType::I64 ||
                                   (!spatial && a.dtype(first + 1) == DType::U8));
    const Value given = cast(a.tensor(first + 1), DType::I64),
                ignored = size_value(a.integer(first + 4));
    target = checked(given, (given != ignored) & ((given < 0) | (given >= size_value(classes))),
                     {CheckInfo::Error::Index, "Target {} is out of bounds. (in nll_loss)"});
    counted = target != ignored;
    weight = constant(1, math_type(dtype));
    if (a.has(first + 2)) {
      a.require(first + 2, a.shape(first + 2) == Shape{classes},
                "is not a vector with one element for each class");
      weight = widen(gather(a.floats(first + 2, dtype), {target}));
    }
  }

  DType dtype;
  Reduction reduction;
  int class_axis;
  Value target, counted, weight;
};

template <bool kSpatial>
Results nll_loss(const Args& a) {
  const Likelihood l(a, 0, kSpatial);
  const Value picked = widen(gather(move_axis(a.tensor(0), l.class_axis, 0), {l.target}));
  const Value losses = where(l.counted, widen(cast(-picked * l.weight, l.dtype)), 0),
              weights = total(where(l.counted, l.weight, 0));
  if (l.reduction == Reduction::None && l.class_axis == 1)
    return {cast(losses, l.dtype), constant(0, l.dtype)};
  return {cast(l.reduction == Reduction::Mean ? total(losses) / weights : total(losses), l.dtype),
          cast(weights, l.dtype)};
}

template <bool kSpatial>
Results nll_loss_backward(const Args& a) {
  const Likelihood l(a, 1, kSpatial);
  Value grad = widen(a.floats(0, l.dtype));
  grad = l.reduction == Reduction::None ? (require(grad.shape() == l.target.shape()), grad)
                                        : reshape(grad, {});
  if (l.reduction == Reduction::Mean) grad = grad / reshape(widen(a.floats(6, l.dtype)), {});
  const Value slope = unsqueeze(where(l.counted, -grad * l.weight, 0), l.class_axis);
  const Value chosen = iota(a.shape(1), l.class_axis) == unsqueeze(l.target, l.class_axis);
  return cast(where(chosen, slope, 0), l.dtype);
}

Value reduced(X losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  const Value added = total(widen(losses));
  return cast(
      reduction == Reduction::Sum ? added : added / size_value(numel(losses.shape()), added.dtype),
      losses.dtype);
}

// Eager computes half types with a rounding at each step.
Value probabilities(const Args& a, int i) {
  a.require_dtype(i, !is_half(a.dtype(i)));
  a.require(i + 1, a.shape(i) == a.shape(i + 1), "differs in shape from the input");
  return a.floats(i);
}

Value weighted(const Args& a, int i, X x) {
  return a.has(i) ? x * expand(a.floats(i, x.dtype), x.shape()) : x;
}

Results binary_cross_entropy(const Args& a) {
  const auto valid = [](X p, const std::string& name) {
    return checked(
        p, ~((p >= 0) & (p <= 1)),
        {CheckInfo::Error::Runtime,
         "all elements of " + name + " should be between 0 and 1 (in binary_cross_entropy)"});
  };
  const Value p = valid(probabilities(a, 0), "input"),
              target = valid(a.floats(1, p.dtype), "target");
  const Value losses = (target - 1) * maximum(log1p(-p), -100) - target * maximum(log(p), -100);
  return reduced(weighted(a, 2, losses), reduction_of(a, 3));
}

Results binary_cross_entropy_backward(const Args& a) {
  const Value p = probabilities(a, 1), grad = expand(a.floats(0, p.dtype), p.shape());
  const Value slope =
      weighted(a, 3, grad * (p - a.floats(2, p.dtype)) / maximum((1 - p) * p, 1e-12F));
  return reduction_of(a, 4) == Reduction::Mean ? slope / size_value(numel(p.shape()), p.dtype)
                                               : slope;
}

// A loss of the difference between (self, target), with `reduction` and perhaps a width after them.
Lowering difference_loss(std::string name, Value (*loss)(X difference, X width), int rule = 0) {
  return {std::move(name),
          [loss, rule](const Args& a) {
            const DType dtype = common_dtype(a, 2, kFloats);
            a.require(3, a.count() < 4 || !a.is_number(3) || a[3].sample() > 0, "is not positive");
            const Value width =
                a.count() > 3 && a.is_number(3) ? a.scalar(3, math_type(dtype)) : Value();
            const Value losses =
                loss(operand(a, 0, dtype, rule) - operand(a, 1, dtype, rule), width);
            return reduced(cast(losses, dtype), reduction_of(a, 2));
          },
          {.layout = Layout::Elementwise}};
}

Lowering difference_loss_backward(std::string name, Value (*slope)(X difference, X width),
                                  int rule = 0) {
  return {std::move(name), [slope, rule](const Args& a) {
            const DType dtype = a.dtype(1), working = rule == kStepwise ? dtype : math_type(dtype);
            const auto term = [&](int i) { return cast(a.floats(i, dtype), working); };
            const Value width = a.count() > 4 && a.is_number(4) ? a.scalar(4, working) : Value();
            a.require(4, !width || a[4].sample() > 0, "is not positive");
            const Value count = size_value(
                reduction_of(a, 3) == Reduction::Mean ? numel(a.shape(1)) : 1, math_type(dtype));
            return cast(slope(term(1) - term(2), width) * cast(1 / count, working) * term(0),
                        dtype);
          }};
}

Value clipped(X x, X bound) { return minimum(maximum(x, -bound), bound); }

const Table kTable = {
    {"nll_loss_forward", nll_loss<false>},
    {"nll_loss2d_forward", nll_loss<true>},
    {"nll_loss_backward", nll_loss_backward<false>},
    {"nll_loss2d_backward", nll_loss_backward<true>},
    {"binary_cross_entropy", binary_cross_entropy, {.layout = Layout::Elementwise}},
    {"binary_cross_entropy_backward",
     binary_cross_entropy_backward,
     {.layout = Layout::Elementwise}},
    difference_loss(
        "mse_loss", [](X d, X) { return d * d; }, kStepwise),
    difference_loss_backward(
        "mse_loss_backward", [](X d, X) { return 2 * d; }, kStepwise),
    difference_loss(
        "smooth_l1_loss",
        [](X d, X beta) { return where(abs(d) < beta, 0.5 * d * d / beta, abs(d) - 0.5 * beta); }),
    difference_loss_backward("smooth_l1_loss_backward",
                             [](X d, X beta) { return clipped(d, beta) / beta; }),
    difference_loss("huber_loss",
                    [](X d, X delta) {
                      return where(abs(d) < delta, 0.5 * d * d, delta * (abs(d) - 0.5 * delta));
                    }),
    difference_loss_backward("huber_loss_backward", clipped, kStepwise),
};

}  // namespace
}  // namespace tarry::ops
