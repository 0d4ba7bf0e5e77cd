#include "torch/dispatch/grouped_mm.h"

#include <torch/library.h>

#include "ir/library/grouped_matmul.h"
#include "runtime/exec/device.h"
#include "torch/device/device.h"
#include "torch/dispatch/overrides.h"

namespace tarry::aten {
namespace {

using at::Tensor;

// The meaning of Tarry's op on other devices, for the `check` mode to compare with.
Tensor one_by_one(const Tensor& a, const Tensor& b, const Tensor& ends) {
  const bool by_rows = b.dim() == 3;
  const Tensor result = by_rows ? a.new_zeros({a.size(0), b.size(2)})
                                : a.new_zeros({ends.size(0), a.size(0), b.size(1)});
  for (int64_t i = 0, begin = 0, end = 0; i < ends.size(0); ++i, begin = end) {
    end = std::max(begin, ends[i].item<int64_t>());
    if (by_rows) {
      result.slice(0, begin, end).copy_(a.slice(0, begin, end).mm(b[i]));
    } else {
      result[i].copy_(a.slice(1, begin, end).mm(b.slice(0, begin, end)));
    }
  }
  return result;
}

// PyTorch refuses an operand, and pads a result, whose rows are not multiples of 16 bytes apart.
bool is_aligned(const Tensor& x, int64_t elements) { return elements * x.element_size() % 16 == 0; }

bool is_usable(const Tensor& x) {
  if (!is_ordinary(x) || x.dim() < 2 || x.dim() > 3 || x.numel() == 0) return false;
  const int inner = x.stride(-1) == 1 ? -1 : -2, outer = -3 - inner;
  return x.stride(inner) == 1 && x.stride(outer) >= x.size(inner) && is_aligned(x, x.stride(outer));
}

bool record_as_one_op(const c10::OperatorHandle&, c10::Stack& stack) {
  const auto arguments = torch::jit::last(stack, 5);
  if (!arguments[2].isTensor() || !arguments[3].isNone()) return false;
  const Tensor &a = arguments[0].toTensor(), &b = arguments[1].toTensor(),
               &ends = arguments[2].toTensor();
  const at::ScalarType dtype = arguments[4].toOptional<at::ScalarType>().value_or(a.scalar_type());
  start_hardware();
  if (!runtime::devices()[0]->features.supports(ir::kGroupedMatmul) || !is_usable(a) ||
      !is_usable(b) || a.dim() != 2 || !is_aligned(b, b.size(-1)) || a.size(1) != b.size(-2) ||
      (dtype != at::kFloat && dtype != at::kBFloat16 && dtype != at::kHalf) ||
      a.scalar_type() != dtype || b.scalar_type() != dtype || !is_ordinary(ends) ||
      ends.scalar_type() != at::kInt || ends.dim() != 1 ||
      (b.dim() == 3 && ends.size(0) != b.size(0))) {
    return false;
  }
  static const auto own = c10::Dispatcher::singleton().findSchemaOrThrow("tarry::grouped_mm", "");
  torch::jit::drop(stack, 2);
  own.callBoxed(stack);
  return true;
}

}  // namespace

void register_grouped_mm(torch::Library& own) {
  own.def("grouped_mm(Tensor self, Tensor mat2, Tensor ends) -> Tensor",
          torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, one_by_one));
  override_composite("_grouped_mm", c10::DispatchKey::CompositeExplicitAutograd, record_as_one_op);
}

}  // namespace tarry::aten
