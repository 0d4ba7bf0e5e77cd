// Products of matrices and vectors.
#include "ir/library/matmul.h"

#include "ir/library/grouped_matmul.h"
#include "torch/ops/reduction.h"

namespace tarry::ops {
namespace {

// Eager has no library kernel for integers either.
Value batched_product(X left, X right) {
  // A batch of outer products fuses as a plain product. Adding zero gives a sum's sign of zero.
  if (is_float(left.dtype) && left.size(2) == 1 && left.size(0) != 1) {
    require(left.size(0) == right.size(0) && right.size(1) == 1);
    return widen(left) * widen(right) + 0;
  }
  if (!is_integer(left.dtype)) return matmul(left, right);
  require(left.size(0) == right.size(0) && left.size(2) == right.size(1));
  return squeeze(sum(unsqueeze(left, 3) * unsqueeze(right, 1), {2}), 2);
}

// The product of arguments `first` and `first + 1`, which have these ranks.
Value product(const Args& a, int first, int left_rank, int right_rank) {
  const Value left = a.tensor(first), right = a.tensor(first + 1);
  require(left.rank() == left_rank && right.rank() == right_rank && left.dtype == right.dtype);
  if (left_rank == 3) return batched_product(left, right);
  if (right_rank == 2) return squeeze(batched_product(unsqueeze(left, 0), unsqueeze(right, 0)), 0);
  // This becomes a row times the transposed matrix, because GEMM has a fast path for one row.
  return reshape(
      batched_product(reshape(right, {1, 1, right.size(0)}), unsqueeze(transpose(left, 0, 1), 0)),
      {left.size(0)});
}

template <int kLeft, int kRight>
Results multiply(const Args& a) {
  return cast(product(a, 0, kLeft, kRight), a.dtype(0));
}

// beta * self + alpha * product. A zero factor hides NaNs.
template <int kLeft, int kRight>
Results multiply_add(const Args& a) {
  Value result = product(a, 1, kLeft, kRight);
  const Value self = expand(a.tensor(0), result.shape());
  require(self.dtype == a.dtype(1));
  a.require(4, !a.equals(4, 0), "is 0");
  if (!a.equals(4, 1)) result = result * a.scalar(4, result.dtype);
  if (a.equals(3, 1)) return cast(result + widen(self), self.dtype);
  return cast(a.equals(3, 0) ? result : fma(widen(self), a.scalar(3, result.dtype), result),
              self.dtype);
}

Results int_mm(const Args& a) {
  const Value left = a.tensor(0), right = a.tensor(1);
  require(left.rank() == 2 && right.rank() == 2 && left.dtype == DType::I8 &&
          right.dtype == DType::I8);
  return squeeze(
      batched_product(unsqueeze(cast(left, DType::I32), 0), unsqueeze(cast(right, DType::I32), 0)),
      0);
}

Results grouped_mm(const Args& a) {
  return cast(library_op(kGroupedMatmul, {a.tensor(0), a.tensor(1), a.tensor(2)})[0], a.dtype(0));
}

Results dot(const Args& a) {
  require(a.shape(0).size() == 1 && a.shape(0) == a.shape(1) && a.dtype(0) == a.dtype(1) &&
          a.dtype(0) != DType::Bool);
  return squeeze(cast(sum(widen(a.tensor(0)) * widen(a.tensor(1)), {0}), a.dtype(0)), 0);
}

Results cross(const Args& a) {
  const Value x = a.tensor(0), y = a.tensor(1);
  require(x.rank() == y.rank() && x.rank() > 0 && x.dtype == y.dtype && x.dtype != DType::Bool);
  const int axis = a.axis(2, x.rank());
  require(x.size(axis) == 3 && y.size(axis) == 3);
  const auto determinant = [&](int i, int j) {
    return slice(x, axis, i, 1) * slice(y, axis, j, 1) -
           slice(x, axis, j, 1) * slice(y, axis, i, 1);
  };
  const Value component = iota(x.shape(), axis);
  return where(component == 0, determinant(1, 2),
               where(component == 1, determinant(2, 0), determinant(0, 1)));
}

constexpr Traits kProduct = {.products = Products::Matmul};
constexpr Traits kScaledProduct = {.watches_scalars = true, .products = Products::Matmul};

const Table kTable = {
    {"mm", multiply<2, 2>, kProduct},
    {"bmm", multiply<3, 3>, kProduct},
    {"mv", multiply<2, 1>},
    // `self` may be its own `out`. If a factor is, eager's result is undefined.
    {"addmm",
     multiply_add<2, 2>,
     {.watches_scalars = true, .in_step = true, .products = Products::Matmul}},
    {"baddbmm", multiply_add<3, 3>, kScaledProduct},
    {"addmv", multiply_add<2, 1>, kWatching},
    {"_int_mm", int_mm},
    {"tarry::grouped_mm", grouped_mm},
    {"dot", dot},
    {"linalg_cross", cross},
};

}  // namespace
}  // namespace tarry::ops
