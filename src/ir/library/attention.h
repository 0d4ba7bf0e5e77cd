// Fused attention, which gives the output and each row's log-sum-exp, and its gradient, which gives
// those of query, key and value. Inputs are [batch, head, position, feature], and results are
// [batch, position, head, feature].
#pragma once

#include "ir/library/reference.h"

namespace tarry::ir {

// Only the gradient has the last three. A scalar in the place of the bias means that there is none.
enum AttentionInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kBias,
  kScale,
  kDropout,
  kDropoutKey,
  kDropoutCounter,
  kOutput,
  kLogSumExp,
  kOutputGrad
};

struct AttentionAttrs {
  void print(std::ostream& out, const Node&) const { out << (causal ? " causal" : ""); }
  bool causal;
};

template <bool kGradient>
ArrayTypes attention_results(const Node& node) {
  const auto like = [&](int input, Int features) {
    const Value& x = node.inputs[input];
    return ArrayType{math_type(x.dtype), {x.size(0), x.size(2), x.size(1), features}};
  };
  const Int features = node.inputs[kQuery].size(3), value_features = node.inputs[kValue].size(3);
  if (!kGradient) return {like(kQuery, value_features), like(kQuery, 1)};
  return {like(kQuery, features), like(kKey, features), like(kValue, value_features)};
}

inline int64_t attention_work(const Node& node) {
  return numel_hint(node.inputs[kQuery].shape()) * node.inputs[kKey].size(2).hint() / 4;
}

template <bool kGradient>
void attention_reference(Reference& r) {
  const std::vector<Value>& in = r.node.inputs;
  const Value &query = in[kQuery], &key = in[kKey], &value = in[kValue];
  const auto& at = r.at;
  ensure(at(in[kDropout], {}) == 0, "dropout is not interpreted");
  const Number scale = at(in[kScale], {});
  const bool causal = r.node.as<AttentionAttrs>().causal;
  for_each_index({query.size(0), query.size(1), query.size(2)}, [&](const Index& row) {
    const int64_t b = row[0], h = row[1], q = row[2];
    const int64_t g = h / (query.size(1).hint() / key.size(1).hint());
    std::vector<Number> weights(key.size(2).hint());
    Number total = 0;
    for (int64_t k = 0; k < std::ssize(weights) && (!causal || k <= q); ++k) {
      Number score = in[kBias].rank() > 0 ? at(in[kBias], {b, h, q, k}) : 0;
      for (int64_t f = 0; f < key.size(3).hint(); ++f) {
        score += scale * at(query, {b, h, q, f}) * at(key, {b, g, k, f});
      }
      total += weights[k] = std::exp(score);
    }
    if (total == 0) total = 1;  // A row that is masked throughout gives zeros.
    if (!kGradient) r.result(1, {b, q, h, 0}) = std::log(total);
    for (int64_t k = 0; k < std::ssize(weights); ++k) {
      const Number weight = weights[k] / total;
      Number score_grad = 0;
      for (int64_t f = 0; f < value.size(3).hint(); ++f) {
        if (!kGradient) {
          r.result(0, {b, q, h, f}) += weight * at(value, {b, g, k, f});
          continue;
        }
        const Number grad = at(in[kOutputGrad], {b, h, q, f});
        r.result(kValue, {b, k, g, f}) += weight * grad;
        score_grad += weight * grad * (at(value, {b, g, k, f}) - at(in[kOutput], {b, h, q, f}));
      }
      for (int64_t f = 0; kGradient && f < key.size(3).hint(); ++f) {
        r.result(kQuery, {b, q, h, f}) += scale * score_grad * at(key, {b, g, k, f});
        r.result(kKey, {b, k, g, f}) += scale * score_grad * at(query, {b, h, q, f});
      }
    }
  });
}

template <bool kGradient>
Op define_attention(std::string_view name) {
  return define_library_op({.name = name,
                            .attributes = kAttributes<AttentionAttrs>,
                            .results = attention_results<kGradient>,
                            .work = attention_work,
                            .reference = attention_reference<kGradient>});
}

inline const Op kAttention = define_attention<false>("attention");
inline const Op kAttentionGrad = define_attention<true>("attention_grad");

inline bool is_attention(Op op) { return op == kAttention || op == kAttentionGrad; }

}  // namespace tarry::ir
