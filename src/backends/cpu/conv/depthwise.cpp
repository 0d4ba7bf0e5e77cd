// Convolutions whose groups have one channel or a few, so that a vector spans several groups.
#include <algorithm>

#include "backends/cpu/conv/convolution_step.h"
#include "backends/cpu/exec/partials.h"

namespace tarry::cpu {
namespace {

// Where a few channels would leave lanes idle, neighbouring points count as one with more channels.
// The weights repeat for each of them.
int64_t points_per_fold(const ConvShape& g) {
  const int64_t lanes = simd().lanes;
  return g.stride_x == 1 && g.in_channels < 2 * lanes ? lanes / std::gcd(lanes, g.in_channels) : 1;
}

// The rows of weights lie an odd number of cache lines apart, so that they use all of its sets.
int64_t weight_pitch(const ConvShape& g) {
  return 16 * (ceil_div(points_per_fold(g) * g.in_channels, 16) | 1);
}

// Cuts lines of the grid into runs of points that have the same taps inside the image.
class Runs {
 public:
  // `weights` has a row for each tap and channel of a group, and `order` the number of each of the
  // patches' taps.
  Runs(const Patches& patches, Range channels, const ConvShape& g, float* weights,
       const int64_t* order, void (*kernel)(const TapRun&))
      : patches_(patches),
        channels_(channels),
        width_(g.in_channels / g.groups),
        fold_(points_per_fold(g)),
        pitch_(weight_pitch(g)),
        all_weights_(weights),
        order_(order),
        kernel_(kernel),
        ends_{patches.grid_width},
        inputs_(patches.taps.size()),
        weights_(patches.taps.size()) {
    for (const Patches::Tap& tap : patches.taps) {
      for (int64_t edge : {-tap.x, patches.width - tap.x}) {
        if (edge > 0) ends_.push_back(std::min(ceil_div(edge, patches.step_x), patches.grid_width));
      }
    }
    std::ranges::sort(ends_);
    ends_.erase(std::ranges::unique(ends_).begin(), ends_.end());
  }

  void run_line(int64_t number, float* output, int64_t output_step) {
    const Patches& p = patches_;
    const Patches::Line line = p.line_at(number);
    const auto* images = reinterpret_cast<const float*>(p.images) + channels_.begin;
    const int64_t folded = fold_ * p.channels;
    for (int64_t point = 0; int64_t end : ends_) {
      int64_t taps = 0;
      for (size_t i = 0; i < p.taps.size(); ++i) {
        const int64_t start = p.first_pixel(line, p.taps[i]), x = point * p.step_x + p.taps[i].x;
        if (start < 0 || x < 0 || x >= p.width) continue;
        inputs_[taps] = images + (start + x) * p.channels;
        weights_[taps++] = all_weights_ + order_[i] * width_ * pitch_ + channels_.begin;
      }
      TapRun run{(end - point) / fold_,
                 fold_ * channels_.size(),
                 width_,
                 taps,
                 inputs_.data(),
                 p.step_x * folded,
                 weights_.data(),
                 pitch_,
                 output + point * output_step + channels_.begin,
                 fold_ * output_step};
      if (run.points > 0) kernel_(run);
      if (const int64_t rest = (end - point) % fold_; rest > 0) {
        for (int64_t i = 0; i < taps; ++i) inputs_[i] += run.points * folded;
        run.output += run.points * folded;
        run.points = 1, run.channels = rest * p.channels;
        kernel_(run);
      }
      point = end;
    }
  }

 private:
  const Patches& patches_;
  Range channels_;
  int64_t width_, fold_, pitch_;
  float* all_weights_;
  const int64_t* order_;
  void (*kernel_)(const TapRun&);
  std::vector<int64_t> ends_;
  std::vector<const float*> inputs_;
  std::vector<float*> weights_;
};

// A task takes some lines, and so few channels that their weights stay in the L1 cache.
struct Tasks {
  Tasks(const ConvShape& g, int threads)
      : channels(g.in_channels),
        blocks(std::min(ceil_div(g.weights(), 3072), ceil_div(channels, kWidestPanel))),
        threads(threads_for(g.out_pixels() * g.weights(), 100'000, threads)),
        parts(this->threads > 1 ? ceil_div(4 * int64_t{threads}, blocks) : 1) {}

  void run(int64_t lines, const std::function<void(int64_t part, Range, Range)>& body) const {
    parallel_for(parts * blocks, threads, [&](int64_t task, int) {
      body(task / blocks, share_of(lines, parts, task / blocks),
           share_of(channels, blocks, task % blocks, 16));
    });
  }

  int64_t channels, blocks;
  int threads;
  int64_t parts;
};

class DepthwiseStep : public ConvolutionStep {
 public:
  using ConvolutionStep::ConvolutionStep;

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const ConvShape g = shape(numbers);
    return 4 * round_up(g.patch() * weight_pitch(g), 32) * Tasks(g, threads).parts;
  }

  void run(const Context& context) const override {
    const ConvShape g = shape(context.numbers);
    const Tasks tasks(g, context.threads);
    if (op_ == ir::kConvWeightGrad) return weight_gradient(context, g, tasks);
    float* const by_tap = arrange_weights(context, g);
    if (op_ == ir::kConv) {
      return tasks.run(g.out_pixels() / g.out_width, [&](int64_t, Range lines, Range channels) {
        forward(context, g, by_tap, lines, channels);
      });
    }
    std::vector<int64_t> order;
    const std::vector<Patches> phases = g.phases(output_.view(context), order);
    float* const result = input_.view(context).floats();
    const auto finish = epilogue(context);
    const int64_t* rows = order.data();
    for (int64_t phase = 0; phase < std::ssize(phases); rows += phases[phase++].taps.size()) {
      const Patches& p = phases[phase];
      if (p.points() == 0) continue;
      tasks.run(g.batch * p.points() / p.grid_width, [&](int64_t, Range lines, Range channels) {
        Runs runs(p, channels, g, by_tap, rows, simd().depthwise);
        for (int64_t line = lines.begin; line < lines.end; ++line) {
          const int64_t point = line * p.grid_width;
          runs.run_line(line, result + g.input_pixel(phase, p, point) * p.channels,
                        p.channels * g.stride_x);
          finish({point, point + p.grid_width}, channels);
        }
      });
    }
  }

  bool is_depthwise() const override { return true; }
  bool runs_by_lines(const int64_t*) const override { return true; }

  Lines by_lines(const Context& shared) const override {
    const ConvShape g = shape(shared.numbers);
    float* const by_tap = arrange_weights(shared, g);
    return [=, this, blocks = Tasks(g, 1).blocks](const Context& context, Range lines, int) {
      for (int64_t i = 0; i < blocks; ++i)
        forward(context, g, by_tap, lines, share_of(g.in_channels, blocks, i, 16));
    };
  }

 private:
  void forward(const Context& context, const ConvShape& g, float* by_tap, Range lines,
               Range channels) const {
    const Patches patches = g.patches(input_.view(context));
    const std::vector<int64_t> order = g.all_taps();
    float* const result = output_.view(context).floats();
    const auto finish = epilogue(context);
    Runs runs(patches, channels, g, by_tap, order.data(), simd().depthwise);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t point = line * g.out_width;
      runs.run_line(line, result + point * g.in_channels, g.in_channels);
      finish({point, point + g.out_width}, channels);
    }
  }

  float* arrange_weights(const Context& context, const ConvShape& g) const {
    auto* const by_tap = reinterpret_cast<float*>(context.scratch);
    const View weight = weight_.view(context);
    const int64_t pitch = weight_pitch(g), folded = points_per_fold(g) * g.in_channels;
    if (weight.sizes[1] == 1) {
      simd().copy({weight.data, weight.dtype, tap_stride(weight), weight.strides[0]}, g.taps(),
                  g.in_channels, by_tap, pitch, false);
    } else {
      match_weights(g, weight, by_tap, [](float given, float& own) { own = given; });
    }
    for (float* row = by_tap; row != by_tap + g.patch() * pitch; row += pitch) {
      for (int64_t i = g.in_channels; i < folded; ++i) row[i] = row[i - g.in_channels];
    }
    return by_tap;
  }

  // Visits each element of a float32 weight with its place in the kernels' layout, which
  // simd/depthwise.h explains.
  void match_weights(const ConvShape& g, const View& weight, float* by_tap,
                     const auto& visit) const {
    const int64_t width = weight.sizes[1], taps = g.taps(), step = tap_stride(weight);
    const int64_t pitch = weight_pitch(g);
    for (int64_t l = 0; l < g.in_channels; ++l) {
      for (int64_t j = 0; j < width; ++j) {
        const int64_t out = op_ == ir::kConvInputGrad ? l : l ^ j, in = (out ^ j) & (width - 1);
        float* const given = weight.floats() + out * weight.strides[0] + in * weight.strides[1];
        for (int64_t tap = 0; tap < taps; ++tap)
          visit(given[tap * step], by_tap[(tap * width + j) * pitch + l]);
      }
    }
  }

  void weight_gradient(const Context& context, const ConvShape& g, const Tasks& tasks) const {
    const Patches patches = g.patches(input_.view(context));
    const std::vector<int64_t> order = g.all_taps();
    const View weight = weight_.view(context);
    const int64_t fold = points_per_fold(g), pitch = weight_pitch(g);
    const int64_t size = round_up(g.patch() * pitch, 32), width = weight.sizes[1];
    auto* const sums = reinterpret_cast<float*>(context.scratch);
    float* const grad = output_.view(context).floats();
    tasks.run(g.out_pixels() / g.out_width, [&](int64_t part, Range lines, Range channels) {
      const int64_t end = channels.end < g.in_channels ? channels.end : pitch;
      for (int64_t row = 0; row < g.patch(); ++row)
        std::fill_n(sums + part * size + row * pitch + channels.begin, end - channels.begin, 0);
      Runs runs(patches, channels, g, sums + part * size, order.data(), simd().depthwise_weights);
      for (int64_t line = lines.begin; line < lines.end; ++line)
        runs.run_line(line, grad + line * g.out_width * g.in_channels, g.in_channels);
    });
    add_copies(sums, sums + size, tasks.parts - 1, size, g.patch() * pitch, tasks.threads);
    for (float* row = sums; fold > 1 && row != sums + g.patch() * pitch; row += pitch)
      add_copies(row, row + g.in_channels, fold - 1, g.in_channels, {0, g.in_channels});
    if (width > 1) return match_weights(g, weight, sums, [](float& to, float sum) { to = sum; });
    Matrix::of(sums, 1, pitch)
        .copy({0, g.in_channels}, {0, g.taps()}, weight.floats(), g.taps(), false);
  }
};

}  // namespace

std::unique_ptr<Step> make_depthwise(const LibraryCall& call) {
  const ir::Node& node = call.node;
  const ir::Int groups = node.as<ir::ConvAttrs>().groups;
  if (node.inputs[0].dtype != ir::DType::F32) return nullptr;
  const ir::Shape& weight = node.op == ir::kConvWeightGrad ? node.shape : node.inputs[1].shape();
  if (groups == 1 && weight[0] != 1) return nullptr;
  const int64_t widest =
      node.inputs[1].dtype == ir::DType::F32 ? std::min(kWidestGroup, simd().lanes) : 1;
  const bool fits = weight[0] == groups * weight[1] && widest % weight[1] == 0;
  return fits ? std::make_unique<DepthwiseStep>(call) : nullptr;
}

}  // namespace tarry::cpu
