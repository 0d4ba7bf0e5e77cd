#include "backends/cpu/conv/convolution_step.h"

namespace tarry::cpu {
namespace {

Patches patches_of(const View& images) {
  Patches patches;
  patches.images = images.data;
  patches.dtype = images.dtype;
  patches.height = images.sizes[1];
  patches.width = images.sizes[2];
  patches.channels = patches.pitch = images.sizes[3];
  return patches;
}

}  // namespace

Patches ConvShape::patches(const View& input) const {
  Patches patches = patches_of(input);
  patches.grid_height = out_height;
  patches.grid_width = out_width;
  patches.step_y = stride_y;
  patches.step_x = stride_x;
  for (int64_t i = 0; i < taps(); ++i) patches.taps.push_back(tap(i));
  return patches;
}

std::vector<Patches> ConvShape::phases(const View& grad, std::vector<int64_t>& order) const {
  std::vector<Patches> phases(stride_y * stride_x, patches_of(grad));
  for (int64_t phase = 0; phase < std::ssize(phases); ++phase) {
    const int64_t y = phase / stride_x, x = phase % stride_x;
    phases[phase].grid_height = ceil_div(height - y, stride_y);
    phases[phase].grid_width = ceil_div(width - x, stride_x);
    for (int64_t i = 0; i < taps(); ++i) {
      const int64_t down = y - tap(i).y, across = x - tap(i).x;
      if (down % stride_y != 0 || across % stride_x != 0) continue;
      phases[phase].taps.push_back({down / stride_y, across / stride_x});
      order.push_back(i);
    }
  }
  return phases;
}

int64_t ConvShape::input_pixel(int64_t phase, const Patches& patches, int64_t point) const {
  const int64_t line = point / patches.grid_width;
  const int64_t y = line % patches.grid_height * stride_y + phase / stride_x;
  const int64_t x = point % patches.grid_width * stride_x + phase % stride_x;
  return (line / patches.grid_height * height + y) * width + x;
}

ConvolutionStep::ConvolutionStep(const LibraryCall& call)
    : op_(call.node.op),
      input_(op_ == ir::kConvInputGrad ? call.result() : call.input(op_ == ir::kConv ? 0 : 1)),
      output_(op_ == ir::kConv ? call.result() : call.input(0)),
      weight_(op_ == ir::kConvWeightGrad ? call.result() : call.input(1)) {
  const auto& conv = call.node.as<ir::ConvAttrs>();
  stride_ = call.numbers.add(conv.stride);
  padding_ = call.numbers.add(conv.padding);
  dilation_ = call.numbers.add(conv.dilation);
  if (op_ == ir::kConv || (op_ == ir::kConvInputGrad && conv.stride == ir::Shape{1, 1})) {
    const Access& images = call.results[0];
    const ir::Shape& shape = images.window.sizes;
    matrix = {images.storage, images.dtype,
              ir::row_major({shape[0] * shape[1] * shape[2], shape[3]})};
    matrix->window.offset = images.window.offset;
  }
}

std::string ConvolutionStep::describe(const int64_t* numbers) const {
  return std::string(ir::name_of(op_)) + " " + to_string({input_.sizes(numbers), 4}) + " " +
         to_string({weight_.sizes(numbers), 4}) + " " + to_string({output_.sizes(numbers), 4}) +
         describe_epilogue(numbers);
}

ConvShape ConvolutionStep::shape(const int64_t* numbers) const {
  const int64_t *in = input_.sizes(numbers), *out = output_.sizes(numbers);
  const int64_t* weight = weight_.sizes(numbers);
  return {.batch = in[0],
          .height = in[1],
          .width = in[2],
          .in_channels = in[3],
          .out_height = out[1],
          .out_width = out[2],
          .out_channels = out[3],
          .kernel_height = weight[2],
          .kernel_width = weight[3],
          .stride_y = numbers[stride_],
          .stride_x = numbers[stride_ + 1],
          .pad_y = numbers[padding_],
          .pad_x = numbers[padding_ + 1],
          .dilation_y = numbers[dilation_],
          .dilation_x = numbers[dilation_ + 1],
          .groups = in[3] / weight[1]};
}

}  // namespace tarry::cpu
