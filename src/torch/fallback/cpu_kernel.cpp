#include "torch/fallback/cpu_kernel.h"

#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

namespace tarry::aten {
namespace {

// Positions among the arguments of `convolution_backward`.
constexpr int kGrad = 0, kInput = 1, kStride = 4, kPadding = 5, kTransposed = 7, kWanted = 10;

// oneDNN's AVX-512 kernels for the weight's gradient return garbage, or write beyond their buffers,
// for some sizes of a padded convolution. Others keep their padding, and so eager's rounding.
bool needs_explicit_padding(const c10::Stack& stack) {
  const at::Tensor& input = stack[kInput].toTensor();
  const at::DimVector stride = stack[kStride].toDimVector(),
                      padding = stack[kPadding].toDimVector();
  if (stride.empty() || padding.empty()) return false;
  const bool has_depth = input.dim() == 5;
  if (input.scalar_type() == at::kBFloat16)
    return std::ranges::max(padding) > 0 && (has_depth || std::ranges::max(stride) > 1);
  return has_depth && stride[0] > 1 && padding[0] > stride[0];
}

void backward_with_explicit_padding(const Op& op, c10::Stack& stack) {
  c10::Stack padded = stack;
  const c10::List<bool> wanted = stack[kWanted].toBoolList();
  // This call comes first because it checks the arguments as they were given.
  stack[kWanted] = c10::List<bool>({wanted[0], false, false});
  op.handle.callBoxed(stack);
  if (!wanted[1] && !wanted[2]) return;

  c10::IValue& image = padded[padded[kTransposed].toBool() ? kGrad : kInput];
  at::DimVector padding = padded[kPadding].toDimVector(), sides;
  padding.resize(image.toTensor().dim() - 2, padding[0]);  // one number may stand for all axes
  for (int64_t width : padding) sides.insert(sides.begin(), 2, width);
  image = at::constant_pad_nd(image.toTensor(), sides);
  padded[kPadding] = std::vector<int64_t>(padding.size(), 0);
  padded[kWanted] = c10::List<bool>({false, wanted[1], wanted[2]});
  op.handle.callBoxed(padded);
  stack = {stack[0], padded[1], padded[2]};
}

}  // namespace

void call_cpu_kernel(const Op& op, c10::Stack& stack) {
  if (op.name == "aten::convolution_backward" && needs_explicit_padding(stack)) {
    backward_with_explicit_padding(op, stack);
  } else {
    op.handle.callBoxed(stack);
  }
}

}  // namespace tarry::aten
