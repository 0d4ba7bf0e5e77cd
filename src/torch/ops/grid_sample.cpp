// Reading an image at coordinates that a tensor gives. Half types round at every step, as in eager.
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

enum Interpolation : uint8_t { kBilinear, kNearest, kBicubic };
enum Padding : uint8_t { kZeros, kBorder, kReflection };

// One axis of the image.
struct Extent {
  Value size;
  int64_t padding;
  bool corners;  // -1 and 1 are the centres of the end pixels, not their outer edges

  Value pixels(X unit) const {
    return corners ? (unit + 1) * ((size - 1) / 2) : (unit + 1) * (size / 2) - 0.5;
  }

  Value padded(Value at) const {
    if (padding == kReflection) {
      const Value period = 2 * (corners ? size - 1 : size), far = abs(corners ? at : at + 0.5);
      const Value rest = far - trunc(far / period) * period, folded = minimum(rest, period - rest);
      at = corners ? folded : folded - 0.5;
    }
    return padding == kZeros ? at : where(at > 0, minimum(at, size - 1), 0);
  }

  Value holds(X at) const { return (at > -1) & (at < size); }
};

// The weights of the pixels at -1, 0, 1 and 2, for a point at `t`.
std::array<Value, 4> cubic_weights(X t) {
  constexpr double kA = -0.75;
  const auto near = [](X d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
  const auto far = [](X d) { return ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

Results grid_sample(const Args& a) {
  const Value image = a.floats(0), grid = a.floats(1, image.dtype);
  const int64_t mode = a.integer(2).fixed(), padding = a.integer(3).fixed();
  require(image.rank() == 4 && grid.rank() == 4 && grid.size(0) == image.size(0) &&
          grid.size(3) == 2 && image.size(2) * image.size(3) != 0);
  require(mode >= 0 && mode <= kBicubic && padding >= 0 && padding <= kReflection);
  const Extent width{size_value(image.size(3), image.dtype), padding, a.flag(4)},
      height{size_value(image.size(2), image.dtype), padding, a.flag(4)};
  const Value source = unsqueeze(unsqueeze(permute(image, {2, 3, 0, 1}), 4), 5);
  const auto pixel = [&](X x, X y) {
    return where(width.holds(x) & height.holds(y),
                 gather(source, {index_within(y, image.size(2)), index_within(x, image.size(3))}),
                 0);
  };
  Value x = width.pixels(move_axis(slice(grid, 3, 0, 1), 3, 1)),
        y = height.pixels(move_axis(slice(grid, 3, 1, 1), 3, 1));
  if (mode != kBicubic) x = width.padded(x), y = height.padded(y);
  if (mode == kNearest) return pixel(nearbyint(x), nearbyint(y));
  const Value left = floor(x), top = floor(y), across = x - left, down = y - top;
  if (mode == kBilinear) {
    return pixel(left, top) * ((1 - down) * (1 - across)) +
           pixel(left + 1, top) * ((1 - down) * across) +
           pixel(left, top + 1) * (down * (1 - across)) +
           pixel(left + 1, top + 1) * (down * across);
  }
  const auto blend = [](const std::array<Value, 4>& weights, const auto& at) {
    return weights[0] * at(-1) + weights[1] * at(0) + weights[2] * at(1) + weights[3] * at(2);
  };
  const auto columns = cubic_weights(across);
  return blend(cubic_weights(down), [&](double i) {
    const Value row = height.padded(top + i);
    return blend(columns, [&](double j) { return pixel(width.padded(left + j), row); });
  });
}

const Table kTable = {{"grid_sampler_2d", grid_sample}};

}  // namespace
}  // namespace tarry::ops
