// The product of a matrix [M, K] and the transpose of a weight [N, K] that is stored as integers.
//
// Its *codes* are int8s, or nibbles in uint8s. A weight is (code - zero) * scale, with one zero and
// one scale for each *group* of neighbours in a row. The last group may be short. The left matrix
// is of a float type, or holds int8 codes too, whose groups are the same. The result is float32,
// except that two matrices of codes without scales give their exact product in int32.
#pragma once

#include "ir/half.h"
#include "ir/library/matmul.h"

namespace tarry::ir {

// A row of nibbles is padded to whole blocks. The 16 bytes of a block have its first 16 codes in
// their low halves, and the others in their high halves, each plus 8. A group is a whole number of
// blocks or a whole row, for int8s as well.
constexpr int64_t kCodeBlock = 32;
// Up to this length, the sum over a group of products of two codes fits in an int32.
constexpr int64_t kLongestIntegerGroup = (1 << 17) - 1;

// The inputs are the left matrix, the codes, and those of these that have a position.
struct QuantizedAttrs {
  void print(std::ostream& out, const Node&) const {
    out << ' ' << Shape{group} << (zeros >= 0 ? " zeros" : "") << (rounds ? " rounds" : "");
  }

  Int group;
  int scales = -1;       // [N, groups], of a float type
  int zeros = -1;        // the same, only for int8 codes with a left matrix of floats
  int left_scales = -1;  // [M, groups], for a left matrix of codes if the weight has scales
  bool rounds = false;   // each weight is rounded to bfloat16; only where `zeros` may be
};

inline Int groups_of(Int depth, Int group) { return (depth + group - 1) / group; }

inline ArrayTypes quantized_matmul_results(const Node& node) {
  const auto& attrs = node.as<QuantizedAttrs>();
  const Value &a = node.inputs[0], &codes = node.inputs[1];
  const Int depth = a.size(1);
  require(attrs.group > 0 && (attrs.group % kCodeBlock == 0 || attrs.group == depth),
          "a group is neither a multiple of 32 nor a whole row");
  require(codes.dtype == DType::I8 || codes.dtype == DType::U8);
  require(codes.size(1) ==
          (codes.dtype == DType::I8 ? depth : groups_of(depth, kCodeBlock) * (kCodeBlock / 2)));
  for (int i = 2; i < std::ssize(node.inputs); ++i) {
    const Int rows = (i == attrs.left_scales ? a : codes).size(0);
    require(math_type(node.inputs[i].dtype) == DType::F32 &&
            node.inputs[i].shape() == Shape{rows, groups_of(depth, attrs.group)});
  }
  const bool is_exact = a.dtype == DType::I8 && attrs.scales < 0;
  require(a.dtype == DType::I8 ? is_exact || attrs.group <= kLongestIntegerGroup
                               : math_type(a.dtype) == DType::F32);
  return {{is_exact ? DType::I32 : DType::F32, {a.size(0), codes.size(0)}}};
}

inline int64_t quantized_matmul_work(const Node& node) {
  return numel_hint(node.shape) * node.inputs[0].size(1).hint() / kMultiplyAddsPerWork;
}

inline void quantized_matmul_reference(Reference& r) {
  const auto& attrs = r.node.as<QuantizedAttrs>();
  const Value &a = r.node.inputs[0], &codes = r.node.inputs[1];
  const auto code = [&](int64_t row, int64_t k) -> Number {
    if (codes.dtype == DType::I8) return r.at(codes, {row, k});
    const auto byte = static_cast<int>(r.at(codes, {row, k / 32 * 16 + k % 16}));
    return (k % 32 < 16 ? byte & 15 : byte >> 4) - 8;
  };
  for_each_index({a.size(0), codes.size(0), a.size(1)}, [&](const Index& i) {
    const auto of_group = [&](int input, int64_t row, Number otherwise) {
      return input >= 0 ? r.at(r.node.inputs[input], {row, i[2] / attrs.group.hint()}) : otherwise;
    };
    Number weight =
        (code(i[1], i[2]) - of_group(attrs.zeros, i[1], 0)) * of_group(attrs.scales, i[1], 1);
    if (attrs.rounds) weight = from_bf16(to_bf16(static_cast<float>(weight)));
    r.result(0, {i[0], i[1]}) +=
        r.at(a, {i[0], i[2]}) * of_group(attrs.left_scales, i[0], 1) * weight;
  });
}

inline const Op kQuantizedMatmul = define_library_op({.name = "quantized_matmul",
                                                      .attributes = kAttributes<QuantizedAttrs>,
                                                      .results = quantized_matmul_results,
                                                      .work = quantized_matmul_work,
                                                      .reference = quantized_matmul_reference});

}  // namespace tarry::ir
