// Ops that fill a tensor, or copy into it. PyTorch's factories are made of these and `empty`.
#include <cmath>

#include "torch/ops/lowering.h"

namespace tarry::ops {
namespace {

Results arange(const Args& a) {
  const DType dtype = a.dtype(3), wide = is_float(dtype) ? DType::F64 : DType::I64;
  const double start = a[0].sample(), end = a[1].sample(), step = a[2].sample();
  const bool whole = !is_float(a.dtype(0)) && !is_float(a.dtype(1)) && !is_float(a.dtype(2));
  require(dtype != DType::Bool && step != 0);
  require(whole || is_float(dtype), "a range of integers has a floating-point bound or step");
  const double length = std::ceil((end - start) / step);
  require(step > 0 ? end >= start : end <= start);
  require(length < 0x1p48 && (!whole || std::abs(start) + std::abs(end) < 0x1p53),
          "the bounds are too large");
  const Shape shape = {a.length_from_scalars(static_cast<int64_t>(length))};
  return cast(a.scalar(0, wide) + a.scalar(2, wide) * cast(iota(shape, 0), wide), dtype);
}

// Each half counts from its own end, so that both ends are exact.
Results linspace(const Args& a) {
  const DType dtype = a.dtype(3);
  const Int steps = a.integer(2);
  a.require_dtype(3, is_float(dtype) && !is_half(dtype));
  a.require(2, steps > 1, "is less than 2");
  const Value start = a.scalar(0, dtype), end = a.scalar(1, dtype), i = iota({steps}, 0);
  const Value step = (end - start) / size_value(steps - 1, dtype);
  return where(i < size_value(steps / 2), fma(step, cast(i, dtype), start),
               fma(-step, cast(size_value(steps - 1) - i, dtype), end));
}

Results eye(const Args& a) {
  const Shape shape = {a.integer(0), a.integer(a.count() - 2)};
  require(shape[0] >= 0 && shape[1] >= 0);
  return cast(iota(shape, 0) == iota(shape, 1), a.dtype(a.count() - 1));
}

const Table kTable = {
    {"linspace.out", linspace},
    {"eye.out eye.m_out", eye},
    {"copy_", [](const Args& a) { return expand(cast(a.tensor(1), a.dtype(0)), a.shape(0)); },
     kElementwise},
    {"zero_", [](const Args& a) { return full(a.shape(0), constant(0, a.dtype(0))); }},
    {"fill_.Scalar fill_.Tensor",
     [](const Args& a) { return full(a.shape(0), a.scalar(1, a.dtype(0))); }, kElementwise},
    {"arange.start_out", arange, kWatching},
};

}  // namespace
}  // namespace tarry::ops
