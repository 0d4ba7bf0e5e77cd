// The optimizers that take `fused=True`. Others, and all foreach ops, arrive as ops on single
// tensors, which the back end fuses and batches just as well.
#include "torch/ops/elementwise.h"

namespace tarry::ops {
namespace {

// The update of one parameter, by an op whose arguments are (params, grads, states..., grad_scale,
// found_inf).
class Update {
 public:
  Update(const Args& a, int index) : a_(a), index_(index), dtype_(a.list(0).dtype(index)) {
    if (a.has(a.count() - 1)) skips_ = reshape(a.floats(a.count() - 1), {}) == 1;
  }

  Value get(int list) const {
    require(a_.list(list).count() == a_.list(0).count() &&
            a_.list(list).shape(index_) == a_.list(0).shape(index_));
    return widen(a_.list(list).floats(index_, dtype_));
  }

  void set(int list, X value) const {
    a_.list(list).write(index_, skips_ ? where(skips_, get(list), value) : value);
  }

  Value gradient(bool maximize) const {
    Value grad = get(1);
    if (a_.has(a_.count() - 2)) {
      grad = grad / factor(reshape(a_.floats(a_.count() - 2), {}));
      set(1, grad);
    }
    return maximize ? -grad : grad;
  }

  Value wide(int i) const { return cast(reshape(a_.tensor(i), {}), DType::F64); }
  Value factor(X number) const { return cast(number, math_type(dtype_)); }

 private:
  const Args& a_;
  int index_;
  DType dtype_;
  Value skips_;
};

template <bool kDecoupled>
Results adam(const Args& a) {
  require(a.list(5).count() == a.list(0).count());
  for (int i = 0; i < a.list(0).count(); ++i) {
    const Update u(a, i);
    const Value rate = u.wide(6), beta1 = u.wide(7), beta2 = u.wide(8), decay = u.wide(9);
    const Value step = cast(reshape(a.list(5).floats(i), {}), DType::F64);
    const Value step_size = u.factor(rate / (1 - pow(beta1, step)));
    const Value correction = u.factor(sqrt(1 - pow(beta2, step)));
    Value param = u.get(0), grad = u.gradient(a.flag(12));
    if (kDecoupled) {
      param = param * u.factor(1 - rate * decay);
    } else {
      grad = where(decay == 0, grad, fma(param, u.factor(decay), grad));
    }
    const Value mean = lerp(u.get(2), grad, u.factor(1 - beta1));
    Value square = fma(u.factor(1 - beta2) * grad, grad, u.get(3) * u.factor(beta2));
    u.set(2, mean);
    u.set(3, square);
    if (a.flag(11)) {
      square = maximum(u.get(4), square);
      u.set(4, square);
    }
    const Value denominator = sqrt(square) / correction + u.factor(u.wide(10));
    u.set(0, param - step_size * mean / denominator);
  }
  return {};
}

Results sgd(const Args& a) {
  for (int i = 0; i < a.list(0).count(); ++i) {
    const Update u(a, i);
    const Value param = u.get(0), decay = u.factor(u.wide(3)), momentum = u.factor(u.wide(4));
    Value grad = u.gradient(a.flag(8));
    grad = where(decay == 0, grad, fma(param, decay, grad));
    require((a[4].sample() == 0) == (a.list(2).count() == 0));
    if (a.list(2).count() > 0) {
      const Value velocity =
          a.flag(9) ? grad : fma(grad, u.factor(1 - u.wide(6)), u.get(2) * momentum);
      u.set(2, velocity);
      grad = a.flag(7) ? fma(velocity, momentum, grad) : velocity;
    }
    u.set(0, fma(grad, -u.factor(u.wide(5)), param));
  }
  return {};
}

const Table kTable = {
    {"_fused_adam_ _fused_adam_.tensor_lr", adam<false>, kElementwise},
    {"_fused_adamw_ _fused_adamw_.tensor_lr", adam<true>, kElementwise},
    {"_fused_sgd_ _fused_sgd_.tensor_lr", sgd, kElementwise},
};

}  // namespace
}  // namespace tarry::ops
