#include "torch/dispatch/quantized.h"

#include <ATen/ceil_div.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

namespace tarry::aten {
namespace {

using at::ceil_div;
using at::Tensor;

// Gives float32 weights. The layout of codes is in ir/library/quantized_matmul.h.
Tensor dequantize(const Tensor& codes, const Tensor& scales, int64_t depth, int64_t group) {
  const bool nibbles = codes.scalar_type() == at::kByte;
  TORCH_CHECK(nibbles || codes.scalar_type() == at::kChar,
              "tarry: the codes of a quantised weight are int8 or uint8, not ", codes.dtype());
  TORCH_CHECK(depth > 0 && group > 0 && codes.dim() > 0 && scales.dim() == codes.dim() &&
                  codes.sym_sizes().slice(0, codes.dim() - 1) ==
                      scales.sym_sizes().slice(0, codes.dim() - 1) &&
                  codes.sym_size(-1) == (nibbles ? 16 * ceil_div<int64_t>(depth, 32) : depth) &&
                  scales.sym_size(-1) == ceil_div(depth, group),
              "tarry: codes of shape ", codes.sym_sizes(), " and scales of shape ",
              scales.sym_sizes(), " do not hold rows of ", depth, " weights in groups of ", group);
  Tensor levels = codes;
  if (nibbles) {
    const Tensor blocks = codes.unflatten(-1, {-1, 16});
    levels = at::cat({blocks.bitwise_and(15), blocks.bitwise_right_shift(4)}, -1).flatten(-2);
    levels = levels.narrow(-1, 0, depth).to(at::kChar).sub(8);
  }
  const Tensor each =
      group >= depth ? scales : scales.repeat_interleave(group, -1).narrow(-1, 0, depth);
  return levels.to(at::kFloat).mul(each.to(at::kFloat));
}

Tensor round_to_int8(const Tensor& x, int64_t group) {
  const int64_t depth = x.size(-1), groups = ceil_div(depth, group);
  const Tensor grouped =
      at::constant_pad_nd(x, {0, groups * group - depth}).unflatten(-1, {groups, group});
  const Tensor scales = grouped.abs().amax(-1, true).div(127), levels = grouped.div(scales).round();
  return at::where(levels.abs().le(127), levels, 0).mul(scales).flatten(-2).narrow(-1, 0, depth);
}

Tensor quantized_linear(const Tensor& input, const Tensor& codes, const Tensor& scales,
                        const std::optional<Tensor>& bias, int64_t group, bool round_input) {
  TORCH_CHECK(
      input.dim() > 0 && input.is_floating_point() && codes.dim() == 2,
      "tarry: a quantised layer takes floats with at least one axis, and a matrix of codes");
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const int64_t depth = input.size(-1);
  const at::ScalarType wide = c10::promoteTypes(input.scalar_type(), at::kFloat);
  const Tensor weight = dequantize(codes, scales, depth, group).to(wide);
  const Tensor x = round_input ? round_to_int8(input.to(wide), std::min(group, depth)) : input;
  const bool has_bias = bias && bias->defined();
  return at::linear(x.to(wide), weight, has_bias ? bias->to(wide) : Tensor())
      .to(input.scalar_type());
}

Tensor quantized_linear_meta(const Tensor& input, const Tensor& codes, const Tensor&,
                             const std::optional<Tensor>&, int64_t, bool) {
  c10::SymDimVector sizes(input.sym_sizes());
  sizes.at(sizes.size() - 1) = codes.sym_size(0);
  return input.new_empty_symint(sizes);
}

}  // namespace

void register_quantized_ops(torch::Library& own) {
  own.def("dequantize(Tensor codes, Tensor scales, int depth, int group_size) -> Tensor",
          torch::dispatch(c10::DispatchKey::CompositeImplicitAutograd, dequantize));
  own.def(
      "quantized_linear(Tensor input, Tensor codes, Tensor scales, Tensor? bias, int group_size, "
      "bool round_input) -> Tensor",
      torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, quantized_linear));
  own.impl("quantized_linear", torch::dispatch(c10::DispatchKey::Meta, quantized_linear_meta));
}

}  // namespace tarry::aten
