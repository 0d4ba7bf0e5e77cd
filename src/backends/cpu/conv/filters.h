// A convolution's weight as the B of a GEMM with patches.
#pragma once

#include "backends/cpu/conv/convolution_step.h"

namespace tarry::cpu {

// Its columns are the weight's axis `column_axis`. Its rows are the taps, in `order`, and within
// each tap the other axis of channels. With groups, it stands for the first one's B, and `pack`
// writes the panels of all, one after another.
class Filters : public Source {
 public:
  Filters(const View& weight, int column_axis, std::vector<int64_t> order, int64_t groups);

  int64_t rows() const { return std::ssize(order) * channels; }
  void copy(Range rows, Range columns, float* to, int64_t ld) const override;
  void pack(float* panels, int threads) const;

  // Reads the weight in memory order, on several threads. `visit` gets the columns of one panel
  // for one channel: a row of a panel's width for each of `taps`, in the weight's own order.
  using Visit = std::function<void(int64_t channel, Range taps, Range columns, const float* rows)>;
  void for_each_channel(int threads, const Visit& visit) const;

  View weight;
  int column_axis;
  std::vector<int64_t> order;
  int64_t groups, columns, channels;

 private:
  Strided from(int64_t tap, int64_t channel, int64_t column, int64_t row_stride) const;
  void for_each_part(int threads, const std::function<void(Range, Range)>& visit) const;

  int64_t across_, down_;
};

}  // namespace tarry::cpu
