// Ops that look for elements in a list.
#include "ir/library/sort.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

// The flags `out_int32` and `right` follow the two tensors.
Value insertion_points(const Args& a, int sorted, bool right) {
  const Value list = a.tensor(sorted), x = a.tensor(1 - sorted);
  a.require(1, list.dtype == x.dtype && x.dtype != DType::Bool, "differs in dtype, or is bool");
  require(!a.is_number(1 - sorted) && list.rank() > 0 && list.size(-1) < INT32_MAX);
  require(list.rank() == 1 ||
          (list.rank() == x.rank() &&
           std::equal(list.shape().begin(), list.shape().end() - 1, x.shape().begin())));
  const auto lies_before = [&](X probe) { return ~(right ? probe > x : probe >= x); };
  return cast(bisect(list, x.shape(), lies_before), a.flag(2) ? DType::I32 : DType::I64);
}

Results search_sorted(const Args& a) {
  a.require(5, !a.has(5), "is given");
  const bool right = a.flag(3) || (a.has(4) && a.text(4) == "right");
  require(!a.has(4) || a.text(4) == (right ? "right" : "left"));
  return insertion_points(a, 0, right);
}

Results bucketize(const Args& a) {
  require(a.shape(1).size() == 1);
  return insertion_points(a, 1, a.flag(3));
}

Results is_in(const Args& a) {
  constexpr int64_t kLongestComparedList = 64;
  const Int count = numel(a.shape(1));
  require(a.dtype(0) != DType::Bool && a.dtype(1) != DType::Bool);
  a.require(1, a.dtype(0) == a.dtype(1), "differs in dtype from the elements");
  const Value x = a.tensor(0), list = reshape(a.tensor(1), {count});
  Value found;
  if (count <= kLongestComparedList) {
    found = squeeze(amax(unsqueeze(x, 0) == along(list, 0, x.rank() + 1), {0}), 0);
  } else {
    // Eager sorts both, and then finds an element that merely occurs twice.
    a.require(2, !a.flag(2), "is true, and the list is long");
    const Value sorted = sort(kStableSort, list, 0, false)[0];
    found = gather(sorted, {bisect(sorted, x.shape(), [&](X probe) { return probe < x; })}) == x;
  }
  return a.flag(3) ? ~found : found;
}

const Table kTable = {
    {"searchsorted.Tensor", search_sorted},
    {"bucketize.Tensor", bucketize},
    {"isin.Tensor_Tensor", is_in},
};

}  // namespace
}  // namespace tarry::ops
