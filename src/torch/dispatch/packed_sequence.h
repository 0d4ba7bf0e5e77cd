// PyTorch packs and pads sequences slice by slice, so that other lengths give other ops. The device
// does it with one gather or scatter, whose indices the host works out.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

namespace tarry::aten {

// The rows of a packed sequence: those of each step in turn, for the samples that have that step.
class Packing {
 public:
  // These give nothing unless the tensor is valid: on the CPU, positive, and never increasing.
  static std::optional<Packing> of_batch_sizes(const at::Tensor& batch_sizes);
  static std::optional<Packing> of_lengths(const at::Tensor& lengths);

  int64_t steps() const { return std::ssize(batch_sizes_); }
  int64_t batch() const { return batch_sizes_[0]; }
  int64_t rows() const;

  // These two are on the CPU.
  at::Tensor batch_sizes() const;
  at::Tensor lengths() const;
  // For each row, its place in a padded array with these strides.
  at::Tensor positions(int64_t step_stride, int64_t sample_stride, c10::Device device) const;
  // For each step and sample, its row or -1.
  at::Tensor row_numbers(c10::Device device) const;

 private:
  explicit Packing(std::vector<int64_t> batch_sizes) : batch_sizes_(std::move(batch_sizes)) {}

  std::vector<int64_t> batch_sizes_;
};

void register_packed_sequence();

}  // namespace tarry::aten
