// Ops on complex numbers. An array of them is one of reals with a last axis for the two parts.
#include "ir/library/matmul.h"
#include "torch/ops/reduction.h"

namespace tarry::ops {
namespace {

Value is_real_part() { return iota({2}, 0) == 0; }

struct Complex {
  // The array times i.
  Value turned() const {
    return where(is_real_part(), imag, real) * where(is_real_part(), constant(-1, real.dtype), 1);
  }

  Value real, imag;  // their last axis has size 1
  Value both;
};

Complex from_parts(X real, X imag) { return {real, imag, where(is_real_part(), real, imag)}; }

// Any argument, with parts of this dtype.
Complex as_complex(const Args& a, int i, DType dtype) {
  if (!a[i].is_complex()) {
    const Value x = cast(a.tensor(i), dtype);
    return from_parts(unsqueeze(x, x.rank()), constant(0, dtype));
  }
  if (a.is_number(i)) return from_parts(cast(a.part(i, 0), dtype), cast(a.part(i, 1), dtype));
  Value both = cast(a.pairs(i), dtype);
  if (a[i].conjugate) both = both * where(is_real_part(), constant(1, dtype), -1);
  const int last = both.rank() - 1;
  return {slice(both, last, 0, 1), slice(both, last, 1, 1), both};
}

// The dtype of the parts. Only Python's numbers are promoted.
DType part_dtype(const Args& a, int count) {
  DType common = DType::Opaque;
  bool is_complex = false;
  for (int i = 0; i < count; ++i) {
    is_complex = is_complex || a[i].is_complex();
    if (a[i].weak) continue;
    const DType own = a[i].is_complex() ? a[i].part : a.dtype(i);
    a.require(
        i, (own == DType::F32 || own == DType::F64) && (common == DType::Opaque || own == common),
        "would be promoted to another complex dtype");
    common = own;
  }
  require(is_complex && common != DType::Opaque);
  return common;
}

Value multiply(const Complex& x, const Complex& y) { return x.real * y.both + x.imag * y.turned(); }

// Eager multiplies even by an `alpha` of 1, which shows next to an infinity.
template <int kSign>
Results add(const Args& a) {
  const DType dtype = part_dtype(a, 2);
  for (int i = 0; i < 3; ++i) a.require_dtype(i, a[i].dtype != DType::Bool);
  const Value alpha = a.scalar(2, dtype) * kSign;
  return complex_result(as_complex(a, 0, dtype).both +
                        multiply(from_parts(alpha, constant(0, dtype)), as_complex(a, 1, dtype)));
}

Results multiply_elements(const Args& a) {
  const DType dtype = part_dtype(a, 2);
  return complex_result(multiply(as_complex(a, 0, dtype), as_complex(a, 1, dtype)));
}

Results magnitude(const Args& a) {
  const Complex x = as_complex(a, 0, part_dtype(a, 1));
  return squeeze(hypot(a, x.real, x.imag), x.both.rank() - 1);
}

Results filled_with(const Args& a, X pairs) {
  Shape shape = a.shape(0);
  shape.push_back(2);
  return complex_result(expand(pairs, shape));
}

Results total(const Args& a) {
  const bool has_axes = a.count() > 2;
  a.require(has_axes ? 3 : 1, !a.has(has_axes ? 3 : 1), "is given");
  const int rank = static_cast<int>(a.shape(0).size());
  const Axes axes = has_axes ? a.axes(1, rank) : all_axes(rank);
  const Value sums = sum(as_complex(a, 0, part_dtype(a, 1)).both, axes);
  return complex_result(has_axes && a.flag(2) ? sums : drop_axes(sums, axes));
}

// The left matrix has both parts along K. They meet a row of the right one, and that row times i.
template <int kRank>
Results multiply_matrices(const Args& a) {
  const DType dtype = part_dtype(a, 2);
  const Shape &left = a.shape(0), &right = a.shape(1);
  require(a[0].is_complex() && a[1].is_complex() && left.size() == kRank && right.size() == kRank);
  const Int batch = kRank == 3 ? left[0] : 1, depth = left.back(), columns = right.back();
  require(right[kRank - 2] == depth && (kRank == 2 || right[0] == batch));
  const Complex y = as_complex(a, 1, dtype);
  const Value rows = where(iota({2, 1, 1}, 0) == 0, unsqueeze(y.both, kRank - 1),
                           unsqueeze(y.turned(), kRank - 1));
  Shape shape = left;
  shape.back() = columns;
  shape.push_back(2);
  const Value x = reshape(as_complex(a, 0, dtype).both, {batch, left[kRank - 2], 2 * depth});
  return complex_result(reshape(matmul(x, reshape(rows, {batch, 2 * depth, 2 * columns})), shape));
}

constexpr Traits kComplex = {.complex = true};

const Table kTable = {
    {"add.Tensor add.Scalar", add<1>, kComplex},
    {"sub.Tensor sub.Scalar", add<-1>, kComplex},
    {"mul.Tensor mul.Scalar", multiply_elements, kComplex},
    {"neg", [](const Args& a) { return complex_result(-as_complex(a, 0, part_dtype(a, 1)).both); },
     kComplex},
    {"abs", magnitude, kComplex},
    {"sum sum.dim_IntList", total, kComplex},
    {"mm", multiply_matrices<2>, kComplex},
    {"bmm", multiply_matrices<3>, kComplex},
    {"copy_", [](const Args& a) { return filled_with(a, as_complex(a, 1, part_dtype(a, 1)).both); },
     kComplex},
    {"zero_", [](const Args& a) { return filled_with(a, constant(0, part_dtype(a, 1))); },
     kComplex},
    {"fill_.Scalar",
     [](const Args& a) {
       return filled_with(a, where(is_real_part(), a.scalar(1, part_dtype(a, 1)), 0));
     },
     kComplex},
};

}  // namespace
}  // namespace tarry::ops
