#include "backends/pjrt/stablehlo/cudnn.h"

#include <charconv>
#include <cmath>
#include <numeric>

#include "ir/library/attention.h"

namespace tarry::pjrt {
namespace {

constexpr int64_t kLeastPositions = 64, kMostFeatures = 128;

bool has_bias(const LibraryCall& call) { return call.inputs[ir::kBias].rank() > 0; }

// cuDNN mishandles infinite and very large biases. Beside these, a score counts for nothing either.
Tensor finite_bias(const LibraryCall& call) {
  const Tensor& bias = call.compact[ir::kBias];
  const Dims& full = call.inputs[ir::kBias].dims;
  const Tensor least = bias.like(bias.dtype == DType::BF16 ? -0x1p41 : -0x1p15);
  return expand(pointwise("maximum", {bias, least}),
                {bias.dims[0], bias.dims[1], full[2], full[3]});
}

// Eager gives zeros to a query that may see no key, and takes no gradient from it.
Tensor without_hidden_rows(const LibraryCall& call, const Tensor& x) {
  if (!has_bias(call)) return x;
  const Tensor& bias = call.compact[ir::kBias];
  Tensor is_visible = compare("NE", bias, bias.like(-INFINITY));
  if (call.node.as<ir::AttentionAttrs>().causal) {
    const auto along = [&](int axis) {
      return iota(*x.writer, DType::I32, call.inputs[ir::kBias].dims, axis);
    };
    is_visible = is_visible & compare("LE", along(3), along(2));
  }
  const Dims& n = is_visible.dims;
  return select(reduce(ir::Combine::Max, is_visible, {n[0], n[1], n[2], 1}), x, x.like(0));
}

// Each names the axis that one of attention's products contracts, and those of batch and head.
// Scores are [batch, head, query, key], and all else is [batch, position, head, feature].
std::string product(const char* name, bool of_scores, int64_t left, int64_t right) {
  return std::string(", '") + name + "_dot_dimension_numbers': {'lhs_contracting_dimensions': [" +
         list({left}) + "], 'rhs_contracting_dimensions': [" + list({right}) +
         "], 'lhs_batch_dimensions': [0, " + (of_scores ? "1" : "2") +
         "], 'rhs_batch_dimensions': [0, 2]}";
}

// A CudnnfMHABackendConfig, as JSON in an MLIR string.
std::string backend_config(const LibraryCall& call, const std::string& products) {
  const Tensor& query = call.inputs[ir::kQuery];
  const Dims scores = {query.dims[0], query.dims[1], query.dims[2], call.inputs[ir::kKey].dims[2]};
  const double scale = call.attention.scale.value_or(1 / std::sqrt(query.dims[3]));
  std::array<char, 32> digits{};
  std::to_chars(digits.data(), digits.data() + digits.size(), scale);
  const std::string json =
      std::string("{'cudnn_fmha_backend_config': {'algorithm': {'math_type': 'TENSOR_OP_MATH', ") +
      "'is_cudnn_frontend': true, 'workspace_size': 0}, 'is_flash_attention': true, " +
      "'max_seg_per_batch': 1, 'fmha_scale': " + digits.data() + ", 'mask_type': '" +
      (call.node.as<ir::AttentionAttrs>().causal ? "CAUSAL" : "NO_MASK") +
      "', 'intermediate_tensor_shape': {'element_type': '" +
      (query.dtype == DType::BF16 ? "BF16" : "F16") + "', 'dimensions': [" + list(scores) +
      "], 'is_dynamic_dimension': [false, false, false, false], " +
      "'layout': {'minor_to_major': [3, 2, 1, 0]}}" + products + "}}";
  std::string escaped;
  for (char c : json) escaped += c == '\'' ? "\\22" : std::string(1, c);
  return "backend_config = \"" + escaped + "\"";
}

// Results of rank 4 have the dims of the node's inputs, and lie by position.
std::string layouts(const char* name, const Tensors& arrays, bool are_results) {
  std::string items;
  for (const Tensor& x : arrays) {
    Dims minor_to_major(x.rank());
    std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
    if (are_results && x.rank() == 4) std::swap(minor_to_major[1], minor_to_major[2]);
    append(items, "dense<[" + list(minor_to_major) + "]> : tensor<" + list({x.rank()}) + "xindex>");
  }
  return std::string(", ") + name + " = [" + items + "]";
}

Tensors custom_call(const LibraryCall& call, const char* pass, const Tensors& operands,
                    Tensors results, const std::string& products) {
  results.push_back({.dtype = DType::U8, .dims = {0}});  // the workspace, which XLA sizes
  const std::string name =
      std::string("__cudnn$fmha") + (has_bias(call) ? "ScaleBias" : "") + "Softmax" + pass;
  return operands[0].writer->op_with_results(
      "custom_call", operands, results,
      "call_target_name = \"" + name + "\", api_version = 2 : i32, " +
          backend_config(call, products) + layouts("operand_layouts", operands, false) +
          layouts("result_layouts", results, true));
}

Dims of_rows(const Tensor& query) { return {query.dims.begin(), query.dims.end() - 1}; }

}  // namespace

// cuDNN's dropout has a seed that is fixed at compile time, and XLA cannot partition the call.
bool cudnn_accepts(const LibraryCall& call) {
  const Tensor &query = call.inputs[ir::kQuery], &key = call.inputs[ir::kKey];
  const int64_t features = query.dims[3];
  const bool bias_fits =
      call.inputs[ir::kBias].dtype == query.dtype && query.dims[2] % 2 == 0 && key.dims[2] % 2 == 0;
  return call.target.has_cudnn_attention && call.target.partitions == 1 && !call.attention.drops &&
         std::isnormal(call.attention.scale.value_or(1)) && ir::is_half(query.dtype) &&
         features % 8 == 0 && features <= kMostFeatures &&
         call.inputs[ir::kValue].dims[3] == features &&
         std::min(query.dims[2], key.dims[2]) >= kLeastPositions && (!has_bias(call) || bias_fits);
}

Tensors cudnn_attention(const LibraryCall& call) {
  const Tensors& in = call.inputs;
  Tensors operands = {swap_heads(in[ir::kQuery]), swap_heads(in[ir::kKey]),
                      swap_heads(in[ir::kValue])};
  if (has_bias(call)) operands.push_back(finite_bias(call));
  const Dims rows = of_rows(in[ir::kQuery]);
  const Tensors results =
      custom_call(call, "", operands, {in[ir::kQuery], {.dtype = DType::F32, .dims = rows}},
                  product("bmm1", false, 3, 3) + product("bmm2", true, 3, 1));
  return {swap_heads(without_hidden_rows(call, results[0])),
          swap_heads(reshape(results[1], {rows[0], rows[1], rows[2], 1}))};
}

Tensors cudnn_attention_gradient(const LibraryCall& call) {
  const Tensors& in = call.inputs;
  Tensors operands = {swap_heads(in[ir::kQuery]), swap_heads(in[ir::kKey]),
                      swap_heads(in[ir::kValue]),
                      reshape(in[ir::kLogSumExp], of_rows(in[ir::kQuery])),
                      swap_heads(without_hidden_rows(call, in[ir::kOutputGrad]))};
  if (has_bias(call)) operands.push_back(finite_bias(call));
  operands.push_back(swap_heads(in[ir::kOutput]));
  const Tensors results = custom_call(
      call, "Backward", operands, {in[ir::kQuery], in[ir::kKey], in[ir::kValue]},
      product("bmm1_grad_gemm1", true, 2, 1) + product("bmm1_grad_gemm2", true, 3, 1) +
          product("bmm2_grad_gemm1", true, 2, 1) + product("bmm2_grad_gemm2", false, 3, 3));
  return {swap_heads(results[0]), swap_heads(results[1]), swap_heads(results[2])};
}

}  // namespace tarry::pjrt
