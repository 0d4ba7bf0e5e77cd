#include "backends/cpu/conv/convolution_step.h"

namespace tarry::cpu {
namespace {

Patches patches_of(const View& images) {
  Patches patches;
  patches.images = images.data;
  patches.dtype = images.dtype;
  patches.depth = images.sizes[1];
  patches.height = images.sizes[2];
  patches.width = images.sizes[3];
  patches.channels = patches.pitch = images.sizes[4];
  return patches;
}

Array with_depth(Access access, int axis, Numbers& numbers) {
  ir::Window& window = access.window;
  if (window.rank() == 4) {
    window.sizes.insert(window.sizes.begin() + axis, 1);
    window.strides.insert(window.strides.begin() + axis, 0);
  }
  return {access, numbers};
}

int add_with_depth(ir::Shape shape, ir::Int idle, Numbers& numbers) {
  if (shape.size() == 2) shape.insert(shape.begin(), idle);
  return numbers.add(shape);
}

}  // namespace

Patches ConvShape::patches(const View& input) const {
  Patches patches = patches_of(input);
  patches.grid_depth = out_depth;
  patches.grid_height = out_height;
  patches.grid_width = out_width;
  patches.step_z = stride_z;
  patches.step_y = stride_y;
  patches.step_x = stride_x;
  for (int64_t i = 0; i < taps(); ++i) patches.taps.push_back(tap(i));
  return patches;
}

std::vector<Patches> ConvShape::phases(const View& grad, std::vector<int64_t>& order) const {
  std::vector<Patches> phases(phase_count(), patches_of(grad));
  for (int64_t phase = 0; phase < std::ssize(phases); ++phase) {
    const int64_t z = phase / stride_x / stride_y, y = phase / stride_x % stride_y,
                  x = phase % stride_x;
    phases[phase].grid_depth = ceil_div(depth - z, stride_z);
    phases[phase].grid_height = ceil_div(height - y, stride_y);
    phases[phase].grid_width = ceil_div(width - x, stride_x);
    for (int64_t i = 0; i < taps(); ++i) {
      const int64_t back = z - tap(i).z, down = y - tap(i).y, across = x - tap(i).x;
      if (back % stride_z != 0 || down % stride_y != 0 || across % stride_x != 0) continue;
      phases[phase].taps.push_back({down / stride_y, across / stride_x, back / stride_z});
      order.push_back(i);
    }
  }
  return phases;
}

int64_t ConvShape::input_pixel(int64_t phase, const Patches& patches, int64_t point) const {
  const Patches::Line line = patches.line_at(point / patches.grid_width);
  const int64_t z = line.z * stride_z + phase / stride_x / stride_y;
  const int64_t y = line.y * stride_y + phase / stride_x % stride_y;
  const int64_t x = point % patches.grid_width * stride_x + phase % stride_x;
  return ((line.image * depth + z) * height + y) * width + x;
}

ConvolutionStep::ConvolutionStep(const LibraryCall& call)
    : op_(call.node.op),
      input_(with_depth(
          op_ == ir::kConvInputGrad ? call.results[0] : call.inputs[op_ == ir::kConv ? 0 : 1], 1,
          call.numbers)),
      output_(with_depth(op_ == ir::kConv ? call.results[0] : call.inputs[0], 1, call.numbers)),
      weight_(with_depth(op_ == ir::kConvWeightGrad ? call.results[0] : call.inputs[1], 2,
                         call.numbers)),
      has_depth_(call.node.shape.size() == 5),
      first_input_(call.inputs[0]),
      result_(call.results[0]) {
  const auto& conv = call.node.as<ir::ConvAttrs>();
  stride_ = add_with_depth(conv.stride, 1, call.numbers);
  padding_ = add_with_depth(conv.padding, 0, call.numbers);
  dilation_ = add_with_depth(conv.dilation, 1, call.numbers);
  if (op_ == ir::kConv || (op_ == ir::kConvInputGrad && ir::numel(conv.stride) == 1)) {
    const Access& images = call.results[0];
    const ir::Shape& shape = images.window.sizes;
    matrix = {images.storage, images.dtype,
              ir::row_major({ir::numel({shape.begin(), shape.end() - 1}), shape.back()})};
    matrix->window.offset = images.window.offset;
  }
}

// Patches cost about as much as their products, and the weight may have to be rearranged.
int64_t ConvolutionStep::work(const int64_t* numbers) const {
  const ConvShape g = shape(numbers);
  return (2 * g.out_pixels() + 16) * g.weights();
}

std::string ConvolutionStep::describe(const int64_t* numbers) const {
  const auto sizes_of = [&](const Array& array, int depth_axis) {
    std::vector<int64_t> sizes(array.sizes(numbers), array.sizes(numbers) + 5);
    if (!has_depth_) sizes.erase(sizes.begin() + depth_axis);
    return " " + to_string(sizes);
  };
  return std::string(ir::name_of(op_)) + sizes_of(input_, 1) + sizes_of(weight_, 2) +
         sizes_of(output_, 1) + describe_epilogue(numbers);
}

bool ConvolutionStep::takes_result_of(const ConvolutionStep& other) const {
  const Access &given = other.result_, &taken = first_input_;
  return op_ == ir::kConv && other.op_ == ir::kConv && !has_depth_ &&
         taken.storage == given.storage && taken.dtype == given.dtype && taken.window.offset == 0 &&
         given.window.offset == 0 && taken.window.sizes == given.window.sizes;
}

ConvShape ConvolutionStep::shape(const int64_t* numbers) const {
  const int64_t *in = input_.sizes(numbers), *out = output_.sizes(numbers);
  const int64_t* weight = weight_.sizes(numbers);
  const int64_t *stride = numbers + stride_, *pad = numbers + padding_, *gap = numbers + dilation_;
  return {.batch = in[0],
          .depth = in[1],
          .height = in[2],
          .width = in[3],
          .in_channels = in[4],
          .out_depth = out[1],
          .out_height = out[2],
          .out_width = out[3],
          .out_channels = out[4],
          .kernel_depth = weight[2],
          .kernel_height = weight[3],
          .kernel_width = weight[4],
          .stride_z = stride[0],
          .stride_y = stride[1],
          .stride_x = stride[2],
          .pad_z = pad[0],
          .pad_y = pad[1],
          .pad_x = pad[2],
          .dilation_z = gap[0],
          .dilation_y = gap[1],
          .dilation_x = gap[2],
          .groups = in[4] / weight[1]};
}

}  // namespace tarry::cpu
