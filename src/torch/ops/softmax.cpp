#include <cmath>

#include "torch/ops/reduction.h"

namespace tarry::ops {
namespace {

// The input minus its maximum along the axis.
struct Shifted {
  explicit Shifted(const Args& a) : axes(a.axes(1, static_cast<int>(a.shape(0).size()))) {
    const Value x = widen(a.floats(0));
    largest = amax(x, axes);
    value = x - largest;
  }

  Value softmax() const {
    const Value weights = exp(value);
    return weights * (1 / sum(weights, axes));
  }

  Axes axes;
  Value largest, value;
};

Results softmax(const Args& a) {
  a.require(2, !a.flag(2), "is true");
  return cast(Shifted(a).softmax(), a.dtype(0));
}

// Gives zeros for a row that is masked throughout.
Results safe_softmax(const Args& a) {
  a.require(2, a.dtype_or(2, a.dtype(0)) == a.dtype(0), "is not the dtype of the input");
  const Shifted x(a);
  return cast(where(x.largest == -INFINITY, 0, x.softmax()), a.dtype(0));
}

Results log_softmax(const Args& a) {
  a.require(2, !a.flag(2), "is true");
  const Shifted x(a);
  // Eager's kernel for the last axis keeps a row's sum, and its logarithm, in the input's dtype.
  const bool last = x.axes.empty() || x.axes[0] == x.value.rank() - 1;
  const Value total = cast(sum(exp(x.value), x.axes), last ? a.dtype(0) : x.value.dtype);
  return cast(x.value - widen(log(total)), a.dtype(0));
}

template <bool kLog>
Results backward(const Args& a) {
  require(a.shape(0) == a.shape(1));
  a.require(3, a.dtype_or(3, a.dtype(0)) == a.dtype(0), "is not the dtype of the gradient");
  const Value grad = widen(a.floats(0)), y = widen(a.floats(1, a.dtype(0)));
  const Axes axes = a.axes(2, grad.rank());
  return cast(kLog ? fma(-exp(y), sum(grad, axes), grad) : (grad - sum(grad * y, axes)) * y,
              a.dtype(0));
}

const Table kTable = {
    {"_softmax", softmax},
    {"_safe_softmax", safe_softmax},
    {"_log_softmax", log_softmax},
    {"_softmax_backward_data", backward<false>},
    {"_log_softmax_backward_data", backward<true>},
};

}  // namespace
}  // namespace tarry::ops
