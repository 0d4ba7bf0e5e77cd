// Scaled dot-product attention: the CPU's fused op, and the more general one that PyTorch lets a
// device supply. `torch/dispatch/attention_choice.cpp` says which is used.
#include "ir/library/attention.h"
#include "torch/ops/elementwise.h"

namespace tarry::ops {
namespace {

// The positions of an op's arguments. Key and value follow the query, the flag for causality
// follows the dropout, and the log-sum-exp follows the output.
struct Positions {
  int query, bias, dropout, scale, output = -1;
};

// The node's inputs up to the random stream.
std::vector<Value> common_inputs(const Args& a, const Positions& at) {
  const int first = at.query;
  const Value query = a.floats(first), key = a.floats(first + 1, query.dtype),
              value = a.floats(first + 2, query.dtype);
  a.require_dtype(first, math_type(query.dtype) == DType::F32);
  require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4, "an input is not 4-D");
  require(numel(query.shape()) != 0 && numel(key.shape()) != 0 && numel(value.shape()) != 0,
          "an input is empty");
  a.require(first + 1, key.size(0) == query.size(0), "differs in batch size from the query");
  require(query.size(1) % key.size(1) == 0 && key.size(3) == query.size(3));
  for (int axis : {0, 1, 2})
    a.require(first + 2, value.size(axis) == key.size(axis), "differs in size from the key");
  const Value probability = a.scalar(at.dropout, DType::F64);
  // A scalar in the place of the bias says that there is none.
  Value bias = probability;
  if (a.has(at.bias)) {
    a.require_dtype(at.bias, math_type(a.dtype(at.bias)) == DType::F32);
    bias = expand(in_memory(a.floats(at.bias)),
                  {query.size(0), query.size(1), query.size(2), key.size(2)});
  }
  return {query,
          key,
          value,
          bias,
          a.has(at.scale) ? a.scalar(at.scale, DType::F64)
                          : rsqrt(size_value(query.size(3), DType::F64)),
          probability};
}

Value by_head(X x, DType dtype) { return transpose(cast(x, dtype), 1, 2); }

Results forward(const Args& a, const Positions& at, X key, X counter) {
  std::vector<Value> inputs = common_inputs(a, at);
  const Value query = inputs[kQuery];
  inputs.insert(inputs.end(), {key, counter});
  const std::vector<Value> results =
      library_op(kAttention, std::move(inputs), AttentionAttrs{a.flag(at.dropout + 1)});
  return {by_head(results[0], query.dtype), squeeze(by_head(results[1], DType::F32), 3)};
}

Results backward(const Args& a, const Positions& at, X key, X counter) {
  std::vector<Value> inputs = common_inputs(a, at);
  const DType dtype = inputs[kQuery].dtype;
  Shape output = a.shape(at.query);
  output[3] = inputs[kValue].size(3);
  require(a.shape(0) == output && a.shape(at.output) == output &&
          a.shape(at.output + 1) == Shape(output.begin(), output.end() - 1));
  inputs.insert(inputs.end(),
                {key, counter, a.floats(at.output, dtype),
                 unsqueeze(a.floats(at.output + 1, DType::F32), 3), a.floats(0, dtype)});
  const std::vector<Value> results =
      library_op(kAttentionGrad, std::move(inputs), AttentionAttrs{a.flag(at.dropout + 1)});
  return {by_head(results[0], dtype), by_head(results[1], dtype), by_head(results[2], dtype)};
}

// Without dropout the random stream is not read, so any scalar will do for it.
template <auto kPass, Positions kAt>
Results flash(const Args& a) {
  require(a[kAt.dropout].sample() == 0 && a.shape(kAt.query + 1) == a.shape(kAt.query + 2));
  require(!a.has(kAt.bias) || a.shape(kAt.bias).size() == 2 || a.shape(kAt.bias).size() == 4);
  const Value stream = a.scalar(kAt.dropout, DType::F64);
  return kPass(a, kAt, stream, stream);
}

Results overrideable(const Args& a) {
  a.require(6, !a.flag(6), "is true");
  const Value key = a.random_key(), counter = a.random_counter();
  const Results results =
      forward(a, {.query = 0, .bias = 3, .dropout = 4, .scale = 7}, key, counter);
  return {results[0], results[1], {}, {}, {}, {}, key, counter, {}};
}

Results overrideable_backward(const Args& a) {
  a.require(4, !a.list(5).flag(3) || !a.has(4), "needs a gradient");
  const Results results =
      backward(a, {.query = 1, .bias = 4, .dropout = 12, .scale = 16, .output = 6},
               a.scalar(14, DType::I64), a.scalar(15, DType::I64));
  return {results[0], results[1], results[2], {}};
}

constexpr Traits kForward = {.layout = Layout::Elementwise, .products = Products::Matmul};
constexpr Traits kBackward = {.layout = Layout::AsComputed, .products = Products::Matmul};

const Table kTable = {
    {"_scaled_dot_product_flash_attention_for_cpu",
     flash<forward, Positions{.query = 0, .bias = 5, .dropout = 3, .scale = 6}>, kForward},
    {"_scaled_dot_product_flash_attention_for_cpu_backward",
     flash<backward, Positions{.query = 1, .bias = 8, .dropout = 6, .scale = 9, .output = 4}>,
     kBackward},
    {"_scaled_dot_product_fused_attention_overrideable", overrideable, kForward},
    {"_scaled_dot_product_fused_attention_overrideable_backward", overrideable_backward, kBackward},
};

}  // namespace
}  // namespace tarry::ops
