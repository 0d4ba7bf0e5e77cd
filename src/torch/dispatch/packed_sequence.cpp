#include "torch/dispatch/packed_sequence.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/_unsafe_view.h>

#include <algorithm>
#include <numeric>

#include "torch/device/device.h"
#include "torch/device/host_tensor.h"
#include "torch/dispatch/overrides.h"
#include "torch/ops/lowering.h"

namespace tarry::aten {
namespace {

using at::Tensor;
using Numbers = std::vector<int64_t>;

// Gives nothing unless they are positive and never increase.
Numbers read_descending(const Tensor& x) {
  if (!x.defined() || !x.is_cpu() || x.layout() != at::kStrided || x.scalar_type() != at::kLong ||
      x.key_set().has(c10::DispatchKey::Python) || x.dim() != 1 || x.numel() == 0 ||
      !x.has_storage() || x.is_neg()) {
    return {};
  }
  Numbers numbers(x.numel());
  for (int64_t i = 0; i < x.numel(); ++i) numbers[i] = x.const_data_ptr<int64_t>()[i * x.stride(0)];
  return numbers.back() > 0 && std::ranges::is_sorted(numbers, std::greater()) ? numbers
                                                                               : Numbers();
}

// Counts how many of the numbers exceed 0, 1, 2 and so on. That turns lengths into batch sizes, and
// batch sizes into lengths.
Numbers count_greater(const Numbers& descending) {
  Numbers counts;
  for (size_t count = descending.size(); count > 0; --count)
    counts.resize(descending[count - 1], static_cast<int64_t>(count));
  return counts;
}

// No op is dispatched, because a dispatch mode would not see how the tensor is filled.
Tensor on_host(const Numbers& numbers, c10::IntArrayRef sizes) {
  Tensor tensor = at::detail::empty_cpu(sizes, at::kLong);
  std::ranges::copy(numbers, tensor.mutable_data_ptr<int64_t>());
  return tensor;
}

Tensor on_device(const Numbers& numbers, c10::IntArrayRef sizes, c10::Device device) {
  const OnDevice scope(device);
  return with_torch_errors([&] { return upload(on_host(numbers, sizes)); });
}

// For other dtypes, the gather and the scatter are not lowered, and may have no kernel.
bool can_index(const Tensor& x) {
  return is_ordinary(x) && x.dim() > 0 && x.numel() > 0 &&
         ops::from_scalar_type(static_cast<int>(x.scalar_type())) != ir::DType::Opaque;
}

Tensor pad(const Tensor& data, const Packing& packing, int64_t steps, const c10::Scalar& padding,
           bool batch_first) {
  Numbers sizes = data.sizes().vec();
  sizes[0] = steps * packing.batch();
  const Tensor flat =
      data.new_full(sizes, padding)
          .index_copy(0, packing.positions(packing.batch(), 1, data.device()), data);
  sizes[0] = packing.batch();
  sizes.insert(sizes.begin(), steps);
  const Tensor padded = at::_unsafe_view(flat, sizes);
  return batch_first ? padded.transpose(0, 1) : padded;
}

bool pack_padded_sequence(const c10::OperatorHandle&, c10::Stack& stack) {
  const auto arguments = torch::jit::last(stack, 3);
  const Tensor input = arguments[0].toTensor();
  const bool batch_first = arguments[2].toBool();
  if (!can_index(input) || input.dim() < 2) return false;
  const int64_t steps = input.size(batch_first ? 1 : 0), batch = input.size(batch_first ? 0 : 1);
  const auto packing = Packing::of_lengths(arguments[1].toTensor());
  if (!packing || packing->batch() != batch || packing->steps() > steps) return false;
  const Tensor positions = batch_first ? packing->positions(1, steps, input.device())
                                       : packing->positions(batch, 1, input.device());
  torch::jit::drop(stack, 3);
  torch::jit::push(stack, input.flatten(0, 1).index_select(0, positions), packing->batch_sizes());
  return true;
}

bool pack_padded_sequence_backward(const c10::OperatorHandle&, c10::Stack& stack) {
  const auto arguments = torch::jit::last(stack, 4);
  const Tensor grad = arguments[0].toTensor();
  if (!can_index(grad) || !arguments[1].isIntList()) return false;
  const Numbers sizes = arguments[1].toIntVector();
  const auto packing = Packing::of_batch_sizes(arguments[2].toTensor());
  const bool batch_first = arguments[3].toBool();
  if (!packing || packing->rows() != grad.size(0) || sizes.size() < 2 ||
      c10::IntArrayRef(sizes).slice(2) != grad.sizes().slice(1)) {
    return false;
  }
  const int64_t steps = sizes[batch_first ? 1 : 0], batch = sizes[batch_first ? 0 : 1];
  if (packing->batch() != batch || packing->steps() > steps) return false;
  torch::jit::drop(stack, 4);
  torch::jit::push(stack, pad(grad, *packing, steps, 0, batch_first));
  return true;
}

bool pad_packed_sequence(const c10::OperatorHandle&, c10::Stack& stack) {
  const auto arguments = torch::jit::last(stack, 5);
  const Tensor data = arguments[0].toTensor();
  if (!can_index(data)) return false;
  const auto packing = Packing::of_batch_sizes(arguments[1].toTensor());
  if (!packing || packing->rows() != data.size(0)) return false;
  const int64_t steps = arguments[4].toInt() > 0 ? arguments[4].toInt() : packing->steps();
  if (steps < packing->steps()) return false;
  Tensor padded = pad(data, *packing, steps, arguments[3].toScalar(), arguments[2].toBool());
  torch::jit::drop(stack, 5);
  torch::jit::push(stack, std::move(padded), packing->lengths());
  return true;
}

}  // namespace

std::optional<Packing> Packing::of_batch_sizes(const Tensor& batch_sizes) {
  Numbers numbers = read_descending(batch_sizes);
  return numbers.empty() ? std::nullopt : std::optional(Packing(std::move(numbers)));
}

std::optional<Packing> Packing::of_lengths(const Tensor& lengths) {
  const Numbers numbers = read_descending(lengths);
  return numbers.empty() ? std::nullopt : std::optional(Packing(count_greater(numbers)));
}

int64_t Packing::rows() const { return std::reduce(batch_sizes_.begin(), batch_sizes_.end()); }

Tensor Packing::batch_sizes() const { return on_host(batch_sizes_, steps()); }

Tensor Packing::lengths() const { return on_host(count_greater(batch_sizes_), batch()); }

Tensor Packing::positions(int64_t step_stride, int64_t sample_stride, c10::Device device) const {
  Numbers positions;
  for (int64_t step = 0; step < steps(); ++step) {
    for (int64_t sample = 0; sample < batch_sizes_[step]; ++sample)
      positions.push_back(step * step_stride + sample * sample_stride);
  }
  return on_device(positions, std::ssize(positions), device);
}

Tensor Packing::row_numbers(c10::Device device) const {
  Numbers rows(steps() * batch(), -1);
  for (int64_t step = 0, row = 0; step < steps(); row += batch_sizes_[step++]) {
    const auto first = rows.begin() + step * batch();
    std::iota(first, first + batch_sizes_[step], row);
  }
  return on_device(rows, {steps(), batch()}, device);
}

void register_packed_sequence() {
  using enum c10::DispatchKey;
  override_composite("_pack_padded_sequence", CompositeExplicitAutograd, pack_padded_sequence);
  override_composite("_pack_padded_sequence_backward", CompositeImplicitAutograd,
                     pack_padded_sequence_backward);
  override_composite("_pad_packed_sequence", CompositeImplicitAutograd, pad_packed_sequence);
}

}  // namespace tarry::aten
