// Activation functions and their gradients.
#include <numbers>

#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kCubic = 0.044715;

bool approximates(const Args& a, int i) {
  require(a.text(i) == "none" || a.text(i) == "tanh");
  return a.text(i) == "tanh";
}

Value gelu_tanh(X x) { return tanh(kRootTwoOverPi * fma(kCubic, x * x * x, x)); }

Results gelu(const Args& a) {
  const Value x = widen(a.floats(0));
  return cast(x * 0.5 * (1 + (approximates(a, 1) ? gelu_tanh(x) : erf(x * kRootHalf))), a.dtype(0));
}

Results gelu_backward(const Args& a) {
  const Value grad = widen(a.floats(0)), x = widen(a.floats(1, a.dtype(0)));
  if (!approximates(a, 2)) {
    const Value density = kRootTwoOverPi / 2 * exp(x * x * -0.5);
    return cast(grad * fma(x, density, 0.5 * (1 + erf(x * kRootHalf))), a.dtype(0));
  }
  const Value t = gelu_tanh(x), slope = kRootTwoOverPi * fma(3 * kCubic, x * x, 1);
  return cast(grad * fma(0.5 * x * fma(-t, t, 1), slope, 0.5 * (1 + t)), a.dtype(0));
}

Results elu_backward(const Args& a) {
  const DType dtype = a.dtype(0);
  const Value grad = widen(a.floats(0)), x = widen(a.floats(5, dtype)),
              scale = operand(a, 2, dtype);
  const Value depth = operand(a, 1, dtype) * scale, rate = operand(a, 3, dtype);
  require(!a.flag(4) || a[1].sample() >= 0);
  return cast(
      where(x <= 0, grad * rate * (a.flag(4) ? x + depth : depth * exp(x * rate)), grad * scale),
      dtype);
}

Results leaky_relu_backward(const Args& a) {
  require(!a.flag(3) || a[2].sample() >= 0);
  const Value grad = widen(a.floats(0));
  return cast(where(a.floats(1, a.dtype(0)) > 0, grad, grad * operand(a, 2, a.dtype(0))),
              a.dtype(0));
}

// Eager rounds each step in float16, and only the last in bfloat16.
Value sigmoid_backward(X grad, X y) {
  if (y.dtype == DType::BF16) return sigmoid_backward(widen(grad), widen(y));
  return grad * (1 - y) * y;
}

Results hardtanh(const Args& a) {
  const DType dtype = a.dtype(0);
  a.require_dtype(0, dtype != DType::Bool);
  return minimum(a.scalar(2, dtype), maximum(a.scalar(1, dtype), a.tensor(0)));
}

// The halves of argument `i` along the axis that follows it.
struct Gated {
  Gated(const Args& a, int i) : axis(a.axis(i + 1, static_cast<int>(a.shape(i).size()))) {
    const Value x = widen(a.floats(i, a.dtype(0)));
    require(x.rank() > 0 && x.size(axis) % 2 == 0);
    const Int half = x.size(axis) / 2;
    value = slice(x, axis, 0, half), gate = sigmoid(slice(x, axis, half, half));
  }

  int axis;
  Value value, gate;
};

Results glu(const Args& a) {
  const Gated x(a, 0);
  return cast(x.value * x.gate, a.dtype(0));
}

Results glu_backward(const Args& a) {
  const Gated x(a, 1);
  const Value grad = widen(a.floats(0)), gate = widen(cast(x.gate, a.dtype(0)));
  require(grad.shape() == gate.shape());
  const Place result = a.result(a.shape(1), a.dtype(0));
  write_pieces(result, {gate * grad, (1 - gate) * gate * x.value * grad}, x.axis);
  return read(result);
}

Results prelu_backward(const Args& a) {
  const Value grad = a.floats(0), x = a.floats(1, grad.dtype), weight = a.floats(2, grad.dtype);
  const Value of_input = where(x > 0, grad, weight * grad);
  return {of_input, expand(where(x > 0, 0, x * grad), of_input.shape())};
}

Results prelu(const Args& a) {
  const Value x = a.floats(0);
  return where(x > 0, x, a.floats(1, x.dtype) * x);
}

// The second result is kept for the gradient.
Results log_sigmoid(const Args& a) {
  const Value x = widen(a.floats(0)), small = exp(-abs(x));
  return {cast(minimum(x, 0) - log1p(small), a.dtype(0)), cast(small, a.dtype(0))};
}

Value hard_sigmoid(X x) { return minimum(6, maximum(0, x + 3)); }

const Table kTable = {
    elementwise("relu", kNumbers, [](X x) { return maximum(0, x); }),
    elementwise("threshold", kNumbers,
                [](X x, X threshold, X value) { return where(x <= threshold, value, x); }),
    elementwise("threshold_backward", kNumbers,
                [](X grad, X x, X threshold) { return where(x <= threshold, 0, grad); }),
    elementwise("leaky_relu", kFloats, [](X x, X slope) { return where(x > 0, x, x * slope); }),
    {"leaky_relu_backward", leaky_relu_backward, kElementwise},
    {"_prelu_kernel", prelu, kElementwise},
    {"_prelu_kernel_backward", prelu_backward, kElementwise},
    {"glu", glu, {.layout = Layout::MemoryFormat}},
    {"glu_backward", glu_backward},
    {"log_sigmoid_forward", log_sigmoid},
    elementwise("log_sigmoid_backward", kFloats,
                [](X grad, X x, X small) {
                  const Value share = small / (1 + small);
                  return where(x < 0, 1 - share, share) * grad;
                }),
    {"hardtanh", hardtanh, kElementwise},
    elementwise("hardtanh_backward", kFloats,
                [](X grad, X x, X low, X high) { return where((x > low) & (x < high), grad, 0); }),
    elementwise("sigmoid", kToFloat, sigmoid),
    elementwise("sigmoid_backward", kFloats | kStepwise, sigmoid_backward),
    elementwise("tanh_backward", kFloats, [](X grad, X y) { return grad * fma(-y, y, 1); }),
    elementwise("silu", kFloats, [](X x) { return x / (1 + exp(-x)); }),
    elementwise("silu_backward", kFloats,
                [](X grad, X x) {
                  const Value s = sigmoid(x);
                  return grad * s * fma(x, 1 - s, 1);
                }),
    {"gelu", gelu, kElementwise},
    {"gelu_backward", gelu_backward, kElementwise},
    elementwise("elu", kFloats,
                [](X x, X alpha, X scale, X rate) {
                  return where(x <= 0, expm1(x * rate) * (alpha * scale), x * scale);
                }),
    {"elu_backward", elu_backward, kElementwise},
    elementwise("softplus", kFloats,
                [](X x, X beta, X threshold) {
                  return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
                }),
    elementwise("softplus_backward", kFloats,
                [](X grad, X x, X beta, X threshold) {
                  const Value z = exp(x * beta);
                  return where(x * beta > threshold, grad, grad * z / (z + 1));
                }),
    elementwise("mish", kFloats, [](X x) { return x * tanh(log1p(exp(x))); }),
    elementwise("mish_backward", kFloats,
                [](X grad, X x) {
                  const Value t = tanh(log1p(exp(x)));
                  return grad * fma(x * sigmoid(x), 1 - t * t, t);
                }),
    elementwise("hardshrink", kFloats, [](X x, X limit) { return where(abs(x) <= limit, 0, x); }),
    elementwise("hardshrink_backward", kFloats,
                [](X grad, X x, X limit) { return where(abs(x) <= limit, 0, grad); }),
    elementwise("hardsigmoid", kFloats, [](X x) { return hard_sigmoid(x) / 6; }),
    elementwise("hardsigmoid_backward", kFloats,
                [](X grad, X x) { return where(abs(x) < 3, grad * (1.0 / 6), 0); }),
    elementwise("hardswish", kFloats, [](X x) { return x * hard_sigmoid(x) / 6; }),
    elementwise(
        "hardswish_backward", kFloats,
        [](X grad, X x) { return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad)); }),
};

}  // namespace
}  // namespace tarry::ops
