// What the steps of a convolution and of its two gradients share. Images are [batch, depth, height,
// width, channel], and weights [out channel, in channel, depth, height, width]. A 2-D one has a
// depth of 1.
#pragma once

#include <numeric>

#include "backends/cpu/conv/im2col.h"
#include "backends/cpu/gemm/gemm_step.h"
#include "ir/library/convolution.h"

namespace tarry::cpu {

struct ConvShape {
  int64_t batch, depth, height, width, in_channels, out_depth, out_height, out_width, out_channels;
  int64_t kernel_depth, kernel_height, kernel_width, stride_z, stride_y, stride_x;
  int64_t pad_z, pad_y, pad_x, dilation_z, dilation_y, dilation_x, groups;

  int64_t taps() const { return kernel_depth * kernel_height * kernel_width; }
  int64_t patch() const { return taps() * in_channels / groups; }
  int64_t weights() const { return out_channels * patch(); }
  int64_t reach_y() const { return (kernel_height - 1) * dilation_y + 1; }
  int64_t phase_count() const { return stride_z * stride_y * stride_x; }
  int64_t out_pixels() const { return batch * out_depth * out_height * out_width; }
  std::vector<int64_t> all_taps() const {
    std::vector<int64_t> order(taps());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  Patches::Tap tap(int64_t i) const {
    return {i / kernel_width % kernel_height * dilation_y - pad_y,
            i % kernel_width * dilation_x - pad_x,
            i / kernel_width / kernel_height * dilation_z - pad_z};
  }

  // Returns the im2col matrix of the input.
  Patches patches(const View& input) const;
  // With a stride, the input's pixels fall into *phases* by their remainders, and each tap reaches
  // one phase. So the input's gradient is, phase by phase, a convolution of the output's with some
  // of the taps. `order` gets their numbers.
  std::vector<Patches> phases(const View& grad, std::vector<int64_t>& order) const;
  // Returns the index of the input pixel that belongs to a point of a phase.
  int64_t input_pixel(int64_t phase, const Patches& patches, int64_t point) const;
};

inline int64_t tap_stride(const View& weight) {
  return weight.strides[weight.sizes[4] > 1 ? 4 : weight.sizes[3] > 1 ? 3 : 2];
}

class ConvolutionStep : public GemmStep {
 public:
  explicit ConvolutionStep(const LibraryCall& call);
  int64_t work(const int64_t* numbers) const override;
  std::string describe(const int64_t* numbers) const override;
  ConvShape shape(const int64_t* numbers) const;

  // The rest is for chains of convolutions.
  virtual bool is_depthwise() const { return false; }
  bool takes_result_of(const ConvolutionStep& other) const;
  virtual bool runs_by_lines(const int64_t* /*numbers*/) const { return false; }
  // Computes some lines of the result, counted through the batch, on the calling thread.
  using Lines = std::function<void(const Context& context, Range lines, int thread)>;
  // Prepares the weight in the context's scratch memory.
  virtual Lines by_lines(const Context& /*context*/) const { return nullptr; }

 protected:
  ir::Op op_;
  Array input_, output_, weight_;  // or their gradients; one of the three is the result

 private:
  int stride_, padding_, dilation_;  // where each triple stands among the numbers
  bool has_depth_;
  Access first_input_, result_;
};

// Returns null unless the groups are narrow enough, and the images float32.
std::unique_ptr<Step> make_depthwise(const LibraryCall& call);

}  // namespace tarry::cpu
