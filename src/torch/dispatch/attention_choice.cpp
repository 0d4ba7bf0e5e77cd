// Chooses the op that `scaled_dot_product_attention` calls. The CPU's fused op is preferred where
// it applies, because every part of PyTorch that supports the CPU has rules for it.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <torch/library.h>

#include "torch/dispatch/decompositions.h"
#include "torch/dispatch/registry.h"

namespace tarry::aten {
namespace {

using at::Tensor;

thread_local bool tracing_for_device = false;

// Float64 has no fused lowering. The plain ops serve until their scores take much memory, and from
// there on the CPU's fused kernel does, as an ATen call.
bool has_many_scores(const Tensor& query, const Tensor& key) {
  return query.sym_numel() / query.sym_size(3) * key.sym_size(2) > (1 << 20);
}

// But for float64, this must accept no more than the lowerings in `ops/attention.cpp` do.
bool can_fuse(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
              double dropout, bool grouped) {
  const auto is_usable = [&](const Tensor& x) {
    return x.dim() == 4 && x.sym_numel() > 0 && x.sym_size(0) == query.sym_size(0);
  };
  const auto mask_fits = [&] {
    const std::vector<c10::SymInt> scores = {query.sym_size(0), query.sym_size(1),
                                             query.sym_size(2), key.sym_size(2)};
    return !mask.requires_grad() && at::is_expandable_to(mask.sym_sizes(), scores);
  };
  return is_usable(query) && is_usable(key) && is_usable(value) &&
         (query.scalar_type() == at::kFloat || query.scalar_type() == at::kBFloat16 ||
          query.scalar_type() == at::kHalf ||
          (query.scalar_type() == at::kDouble && has_many_scores(query, key))) &&
         dropout >= 0 && dropout <= 1 &&
         key.sym_sizes().slice(0, 3) == value.sym_sizes().slice(0, 3) &&
         query.sym_size(3) == key.sym_size(3) &&
         (grouped ? query.sym_size(1) % key.sym_size(1) == 0
                  : query.sym_size(1) == key.sym_size(1)) &&
         (!mask.defined() || mask_fits());
}

// Given that `can_fuse` holds, whether the CPU would use its fused op too.
bool cpu_fuses(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
               double dropout) {
  return dropout == 0 && value.sym_size(3) == query.sym_size(3) && query.sym_stride(3) == 1 &&
         key.sym_stride(3) == 1 && value.sym_stride(3) == 1 &&
         (!mask.defined() || mask.dim() == 2 || mask.dim() == 4);
}

int64_t choose(const Tensor& query, const Tensor& key, const Tensor& value,
               const std::optional<Tensor>& optional_mask, double dropout, bool,
               std::optional<double>, bool grouped) {
  const Tensor mask = optional_mask.value_or(Tensor());
  at::SDPBackend choice = at::SDPBackend::math;
  if (at::globalContext().userEnabledFlashSDP() &&
      can_fuse(query, key, value, mask, dropout, grouped)) {
    if (cpu_fuses(query, key, value, mask, dropout)) {
      choice = at::SDPBackend::flash_attention;
    } else if (query.scalar_type() != at::kDouble &&
               at::globalContext().userEnabledOverrideableSDP() &&
               (tracing_for_device ||
                std::ranges::none_of(std::array{&query, &key, &value, &mask},
                                     [](const Tensor* x) { return is_transformed(*x); }))) {
      choice = at::SDPBackend::overrideable;
    }
  }
  return static_cast<int64_t>(choice);
}

}  // namespace

void trace_for_device(bool tracing) { tracing_for_device = tracing; }

void register_attention_choice(torch::Library& library) {
  library.impl("_fused_sdp_choice", TORCH_FN(choose));
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose);
}

}  // namespace tarry::aten
