// The batched matrix product of [batch, M, K] and [batch, K, N]. Half types are summed in float32,
// which is also the dtype of their result.
#pragma once

#include "ir/library/reference.h"

namespace tarry::ir {

// A core does this many of a GEMM's multiply-adds in the time of an elementwise op on one element.
constexpr int64_t kMultiplyAddsPerWork = 16;

inline ArrayTypes matmul_results(const Node& node) {
  const Value &a = node.inputs[0], &b = node.inputs[1];
  require(a.dtype == b.dtype && a.size(0) == b.size(0) && a.size(2) == b.size(1));
  return {{math_type(a.dtype), {a.size(0), a.size(1), b.size(2)}}};
}

inline int64_t matmul_work(const Node& node) {
  return numel_hint(node.shape) * node.inputs[0].size(2).hint() / kMultiplyAddsPerWork;
}

inline void matmul_reference(Reference& r) {
  const Value &a = r.node.inputs[0], &b = r.node.inputs[1];
  for_each_index({a.size(0), a.size(1), b.size(2), a.size(2)}, [&](const Index& i) {
    r.result(0, i) += r.at(a, {i[0], i[1], i[3]}) * r.at(b, {i[0], i[3], i[2]});
  });
}

inline const Op kMatmul = define_library_op({.name = "matmul",
                                             .results = matmul_results,
                                             .work = matmul_work,
                                             .reference = matmul_reference});

inline Value matmul(const Value& a, const Value& b) {
  const auto [dtype, shape] = matmul_results({.op = kMatmul, .inputs = {a, b}})[0];
  require(is_float(dtype), "the operands are not of a floating-point type");
  if (numel(shape) == 0 || a.size(2) == 0) return full(shape, constant(0, dtype));
  return library_op(kMatmul, {a, b})[0];
}

}  // namespace tarry::ir
