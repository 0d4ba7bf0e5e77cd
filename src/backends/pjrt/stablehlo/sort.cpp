// Sorts are all stable. An unstable one may leave ties in any order, and so may `top_k`.
#include "ir/library/sort.h"

#include "backends/pjrt/stablehlo/primitives.h"
#include "backends/pjrt/stablehlo/windows.h"

namespace tarry::pjrt {
namespace {

// NaN is the greatest value. XLA's total order would not do, because it tells the two zeros apart
// and puts a negative NaN first.
Tensor comes_before(const Tensor& a, const Tensor& b) {
  return compare("LT", a, b) | (compare("EQ", a, a) & compare("NE", b, b));
}

DType index_type(const Tensor& x) { return x.dims.back() <= INT32_MAX ? DType::I32 : DType::I64; }

Tensors sort(const LibraryCall& call) {
  const Tensor& x = call.inputs[0];
  const int64_t last = x.rank() - 1, first = call.node.as<ir::SortAttrs>().descending ? 1 : 0;
  const Tensor indices = expand(iota(*x.writer, index_type(x), x.dims, last), x.dims);
  const Tensor element{.dtype = x.dtype}, index{.dtype = indices.dtype};
  const auto comparator = [&](const Tensors& in) {
    return Tensors{comes_before(in[first], in[1 - first])};
  };
  return x.writer->op_with_results("sort", {x, indices}, {x, indices},
                                   "dimension = " + list({last}) + " : i64, is_stable = true",
                                   x.writer->region({element, element, index, index}, comparator));
}

// Keys whose greatest, in XLA's total order, are the elements that are wanted.
Tensor keys_of(const Tensor& x, bool largest) {
  if (!ir::is_float(x.dtype)) return largest ? x : pointwise("not", {x});
  const Tensor wide = widen(x), zero = wide.like(0);
  const Tensor plain = select(compare("NE", wide, wide), wide.like(NAN),
                              select(compare("EQ", wide, zero), zero, wide));
  return largest ? plain : pointwise("negate", {plain});
}

Tensors top_k(const LibraryCall& call) {
  const auto& attrs = call.node.as<ir::TopKAttrs>();
  const int64_t length = call.inputs[0].dims.back(), k = attrs.k.in(call.replayed);
  const Tensor x = reshape(call.inputs[0], {call.inputs[0].count() / length, length});
  const Tensor keys = keys_of(x, attrs.largest);
  const Dims dims = {x.dims[0], k};
  const Tensor indices = x.writer->op_with_results(
      "chlo.top_k", {keys},
      {{.dtype = keys.dtype, .dims = dims}, {.dtype = DType::I32, .dims = dims}},
      "k = " + list({k}) + " : i64")[1];
  return {gather(x, {{length, dims[0], k}, {1, length, 0}}, {indices}), indices};
}

const LibraryTable kTable = {
    {ir::kStableSort, sort}, {ir::kUnstableSort, sort}, {ir::kTopK, top_k}};

}  // namespace
}  // namespace tarry::pjrt
