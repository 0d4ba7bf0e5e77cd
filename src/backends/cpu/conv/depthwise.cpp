// Convolutions in which each channel has a filter of its own. Images are float32.
#include <algorithm>

#include "backends/cpu/conv/convolution_step.h"

namespace tarry::cpu {
namespace {

// Cuts lines of the grid into runs of points that have the same taps inside the image.
class Runs {
 public:
  // `weights` has a row of channels for each tap, and `order` the row of each of the patches' taps.
  Runs(const Patches& patches, float* weights, const int64_t* order, void (*kernel)(const TapRun&))
      : patches_(patches),
        all_weights_(weights),
        order_(order),
        kernel_(kernel),
        inputs_(patches.taps.size()),
        weights_(patches.taps.size()) {}

  void run_line(int64_t line, float* output, int64_t output_step) {
    const Patches& p = patches_;
    const auto* image = reinterpret_cast<const float*>(p.images) +
                        line / p.grid_height * p.height * p.width * p.channels;
    for (int64_t point = 0, end = 0; point < p.grid_width; point = end) {
      int64_t taps = 0;
      end = p.grid_width;
      for (size_t i = 0; i < p.taps.size(); ++i) {
        const int64_t y = line % p.grid_height * p.step_y + p.taps[i].y,
                      x = point * p.step_x + p.taps[i].x;
        if (y < 0 || y >= p.height || x >= p.width) continue;
        end = std::min(end, point + ceil_div(x < 0 ? -x : p.width - x, p.step_x));
        if (x < 0) continue;
        inputs_[taps] = image + (y * p.width + x) * p.channels;
        weights_[taps++] = all_weights_ + order_[i] * p.channels;
      }
      kernel_({end - point, p.channels, taps, inputs_.data(), p.step_x * p.channels,
               weights_.data(), output + point * output_step, output_step});
    }
  }

 private:
  const Patches& patches_;
  float* all_weights_;
  const int64_t* order_;
  void (*kernel_)(const TapRun&);
  std::vector<const float*> inputs_;
  std::vector<float*> weights_;
};

class DepthwiseStep : public ConvolutionStep {
 public:
  using ConvolutionStep::ConvolutionStep;

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    return 4 * round_up(weights(shape(numbers)), 32) * kTasksPerThread * threads;
  }

  void run(const Context& context) const override {
    const ConvShape g = shape(context.numbers);
    const int64_t tasks =
        g.out_pixels() * weights(g) < 100'000 ? 1 : kTasksPerThread * context.threads;
    auto* by_tap = reinterpret_cast<float*>(context.scratch);
    const View weight = weight_.view(context);
    std::vector<int64_t> order;
    if (op_ != ir::kConvInputGrad) order = g.all_taps();
    if (op_ == ir::kConvWeightGrad) return weight_gradient(context, g, order, tasks);
    simd().copy({weight.data, weight.dtype, tap_stride(weight), weight.strides[0]}, g.taps(),
                g.in_channels, by_tap, g.in_channels, false);
    const bool forward = op_ == ir::kConv;
    const std::vector<Patches> phases = forward ? std::vector{g.patches(input_.view(context))}
                                                : g.phases(output_.view(context), order);
    float* const result = (forward ? output_ : input_).view(context).floats();
    const auto finish = epilogue(context);
    const int64_t* rows = order.data();
    for (int64_t phase = 0; phase < std::ssize(phases); rows += phases[phase++].taps.size()) {
      const Patches& p = phases[phase];
      parallel_for(p.grid_width > 0 ? tasks : 0, context.threads, [&](int64_t task, int) {
        Runs runs(p, by_tap, rows, simd().depthwise);
        const Range lines = share_of(g.batch * p.grid_height, tasks, task);
        for (int64_t line = lines.begin; line < lines.end; ++line) {
          const int64_t point = line * p.grid_width,
                        pixel = forward ? point : g.input_pixel(phase, p, point);
          runs.run_line(line, result + pixel * p.channels, p.channels * (forward ? 1 : g.stride_x));
          finish({point, point + p.grid_width}, {0, p.channels});
        }
      });
    }
  }

 private:
  static constexpr int64_t kTasksPerThread = 4;

  static int64_t weights(const ConvShape& g) { return g.taps() * g.in_channels; }

  void weight_gradient(const Context& context, const ConvShape& g,
                       const std::vector<int64_t>& order, int64_t tasks) const {
    const Patches patches = g.patches(input_.view(context));
    const int64_t size = round_up(weights(g), 32), channels = g.in_channels;
    auto* const sums = reinterpret_cast<float*>(context.scratch);
    float* const grad = output_.view(context).floats();
    parallel_for(tasks, context.threads, [&](int64_t task, int) {
      std::fill_n(sums + task * size, size, 0.0F);
      Runs runs(patches, sums + task * size, order.data(), simd().depthwise_weights);
      const Range lines = share_of(g.batch * g.out_height, tasks, task);
      for (int64_t line = lines.begin; line < lines.end; ++line)
        runs.run_line(line, grad + line * g.out_width * channels, channels);
    });
    for (int64_t task = 1; task < tasks; ++task)
      std::transform(sums, sums + size, sums + task * size, sums, std::plus());
    Matrix::of(sums, 1, channels)
        .copy({0, channels}, {0, g.taps()}, weight_.view(context).floats(), g.taps(), false);
  }
};

}  // namespace

std::unique_ptr<Step> make_depthwise(const LibraryCall& call) {
  return std::make_unique<DepthwiseStep>(call);
}

}  // namespace tarry::cpu
