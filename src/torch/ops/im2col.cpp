#include "torch/ops/im2col.h"

#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

// The padded input, and the pixel of it that each output and tap stand for.
class Patches {
 public:
  Patches(const Shape& input, const Shape& output, const Shape& weight, const ConvAttrs& attrs,
          DType dtype)
      : groups_(attrs.groups) {
    const int axes = static_cast<int>(attrs.stride.size());
    Shape padded = input;
    for (int i = 0; i < axes; ++i) padded[1 + i] += 2 * attrs.padding[i];
    image_ = inside_ = scratch(padded, dtype);
    write(image_, constant(0, dtype));
    const Shape steps = row_major({padded.begin(), padded.end() - 1}).strides;
    Shape sizes(output.begin(), output.end() - 1), strides = steps;
    for (int i = 0; i < axes; ++i) {
      inside_ = slice(inside_, 1 + i, attrs.padding[i], input[1 + i]);
      strides[1 + i] *= attrs.stride[i];
      sizes.push_back(weight[2 + i]);
      strides.push_back(steps[1 + i] * attrs.dilation[i]);
    }
    pixels_ = element_numbers({});
    pixels_.window = make_window(sizes, strides, 0);
    shape_ = {1, numel(output) / output.back(), numel({weight.begin() + 2, weight.end()}), 1};
    pixels_ = reshape(pixels_, shape_);
    shape_[0] = groups_, shape_[3] = weight[1];
  }

  // Gives [group, output pixel, tap and channel].
  Value of(X input) const {
    write(inside_, input);
    return reshape(gather(by_pixel(finished(image_)), {pixels_}),
                   {groups_, shape_[1], shape_[2] * shape_[3]});
  }

  // The reverse: each pixel gets the sum of its places among the patches.
  Value add_up(X patches) const {
    scatter(expand_after(by_pixel(image_), 1, shape_), {pixels_}, reshape(patches, shape_),
            Combine::Sum);
    return read(inside_);
  }

 private:
  Value by_pixel(X image) const {
    return reshape(image, {numel(image.shape()) / image.size(-1), groups_, 1, 1, shape_[3]});
  }

  Int groups_;
  Place image_, inside_;
  Value pixels_;
  Shape shape_;  // [group, output pixel, tap, channel]
};

// [group, pixel, channel]
Value by_group(X images, Int groups) {
  const Int channels = images.size(-1);
  return transpose(reshape(images, {numel(images.shape()) / channels, groups, channels / groups}),
                   0, 1);
}

// [group, filter, tap and channel]
Value filters_of(X weight, Int groups) {
  const Int filters = weight.size(0);
  return reshape(move_axis(weight, 1, weight.rank() - 1),
                 {groups, filters / groups, numel(weight.shape()) / filters});
}

}  // namespace

Value convolve_by_matmul(Op op, X a, X b, const ConvAttrs& attrs) {
  const Shape result =
      info_of(op).results({.op = op, .inputs = {a, b}, .attributes = attrs})[0].shape;
  const Int groups = attrs.groups;
  if (op == kConv) {
    const Value patches = Patches(a.shape(), result, b.shape(), attrs, a.dtype).of(a);
    return reshape(transpose(matmul(patches, transpose(filters_of(b, groups), 1, 2)), 0, 1),
                   result);
  }
  if (op == kConvInputGrad) {
    return Patches(result, a.shape(), b.shape(), attrs, a.dtype)
        .add_up(matmul(by_group(a, groups), filters_of(b, groups)));
  }
  const Value patches = Patches(b.shape(), a.shape(), result, attrs, a.dtype).of(b);
  Shape by_tap = result;
  std::rotate(by_tap.begin() + 1, by_tap.begin() + 2, by_tap.end());
  return move_axis(reshape(matmul(transpose(by_group(a, groups), 1, 2), patches), by_tap),
                   a.rank() - 1, 1);
}

}  // namespace tarry::ops
