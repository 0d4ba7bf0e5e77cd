// Convolutions as implicit GEMMs over im2col patches.
#include <algorithm>
#include <utility>

#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/exec/packed_weights.h"
#include "backends/cpu/exec/partials.h"
#include "backends/cpu/gemm/paired.h"
#include "backends/cpu/machine/topology.h"

namespace tarry::cpu {
namespace {

// The scratch memory of one thread.
int64_t thread_scratch_bytes(const ConvShape& g) {
  return winograd::is_faster(g) ? winograd::workspace_bytes(g) : workspace_bytes();
}

bool uses_winograd(const ConvShape& g, ir::DType images) {
  return winograd::is_chosen(g) && !(multiplies_in_pairs(images) && has_fast_pairs());
}

// `gemm` is the first group's. The others follow it in the channels, the panels and the columns. A
// task takes a few pixels through many groups, because those share cache lines.
void multiply_groups(const Context& context, const Patches& patches, const Gemm& gemm,
                     int64_t groups) {
  constexpr int64_t kPixels = 96;
  const std::vector<Patches> parts = patches.split(groups);
  const int64_t down = ceil_div(gemm.rows, kPixels),
                across = std::min(ceil_div(4 * int64_t{context.threads}, down), groups);
  parallel_for(down * across, context.threads, [&](int64_t task, int thread) {
    const Range rows = share_of(gemm.rows, down, task / across, 8),
                some = share_of(groups, across, task % across);
    Gemm own = gemm;
    own.epilogue = {};
    for (int64_t i = some.begin; i < some.end; ++i) {
      own.a = parts[i].matrix();
      own.b.panels = gemm.b.panels + i * Panels{gemm.b.panel_rows, gemm.columns}.bytes() / 4;
      own.c = gemm.c + i * gemm.columns;
      multiply_part(own, rows, {0, gemm.columns}, context.scratch + thread * workspace_bytes());
    }
    gemm.epilogue(rows, {some.begin * gemm.columns, some.end * gemm.columns});
  });
}

// Views the patches as pairs if the GEMM's B is paired and they allow it.
void take_as_a(Patches& patches, Gemm& gemm) {
  gemm.in_pairs = gemm.b.paired;
  const bool as_pairs = gemm.in_pairs && is_stored_in_pairs(patches);
  if (as_pairs) patches = in_pairs(patches);
  gemm.a = patches.matrix();
  gemm.a.paired = as_pairs;
}

class DenseStep : public ConvolutionStep {
 public:
  explicit DenseStep(const LibraryCall& call)
      : ConvolutionStep(call), constant_weight_(call.constancy[1].slot) {}

 protected:
  // Each thread's workspace comes first, and then room for the rearranged weight.
  static int64_t shared_scratch_bytes(const ConvShape& g, int64_t channels, int64_t columns,
                                      int threads) {
    const int64_t depth = g.taps() * channels / g.groups;
    const int64_t plain = g.groups * Panels{depth, columns / g.groups}.bytes() +
                          (g.groups == 1 ? Panels{depth, columns, true}.bytes() : 0);
    return threads * thread_scratch_bytes(g) +
           (winograd::is_faster(g) ? std::max(plain, winograd::filter_bytes(channels, columns))
                                   : plain);
  }

  Matrix packed(const Context& context, const Filters& filters, bool may_pair) const {
    const bool paired = may_pair && filters.groups == 1;
    const Panels panels{filters.rows(), filters.columns, paired};
    return panels.at(rearranged(context, filters, paired ? Form::Pairs : Form::Panels));
  }

  // Runs the GEMM with the patches as A. Returns how many rows of B it has used.
  static int64_t multiply_patches(const Context& context, const Patches& given, Gemm gemm,
                                  int64_t groups) {
    if (groups > 1) {
      if (gemm.rows > 0) multiply_groups(context, given, gemm, groups);
      return gemm.depth;
    }
    Patches patches = given;
    take_as_a(patches, gemm);
    if (gemm.rows > 0)
      multiply_all(1, [&](int64_t) { return gemm; }, context.threads, context.scratch);
    return gemm.in_pairs ? gemm.depth / 2 : gemm.depth;
  }

  // Computes a result that has one pixel for each point of the patches' grid.
  void convolve(const Context& context, const Patches& patches, const Filters& filters,
                float* result) const {
    const ConvShape g = shape(context.numbers);
    const int64_t pixels = g.batch * patches.points();
    Gemm gemm{patches.matrix(), {.source = &filters}, result, g.groups * filters.columns, pixels,
              filters.columns,  filters.rows(),       false,  epilogue(context)};
    if (uses_winograd(g, patches.dtype)) {
      const float* transformed = rearranged(context, filters, Form::Winograd);
      if (!winograd::is_masked(transformed, filters.channels, filters.columns)) {
        return winograd::convolve(gemm, patches, transformed, context.threads, context.scratch,
                                  thread_scratch_bytes(g));
      }
    }
    gemm.b = packed(context, filters, multiplies_in_pairs(patches.dtype));
    multiply_patches(context, patches, std::move(gemm), g.groups);
  }

 private:
  enum class Form : uint8_t { Panels, Pairs, Winograd };

  // Rearranges the filters into scratch memory, unless a copy is cached between runs.
  const float* rearranged(const Context& context, const Filters& filters, Form form) const {
    const bool transformed = form == Form::Winograd;
    const Panels floats{filters.rows(), filters.columns},
        panels{filters.rows(), filters.columns, form == Form::Pairs};
    auto* const scratch = reinterpret_cast<float*>(
        context.scratch + context.threads * thread_scratch_bytes(shape(context.numbers)));
    const auto make = [&](float* to) {
      if (transformed) return winograd::transform_filters(filters, to, context.threads);
      filters.pack(panels.paired ? scratch : to, context.threads);
      if (panels.paired) pair_panels(panels, scratch, to, context.threads);
    };
    const View& weight = filters.weight;
    // A float copy of a half weight would be twice its size, so it is not cached.
    if (constant_weight_ >= 0 && (weight.dtype == ir::DType::F32 || panels.paired)) {
      runtime::Buffer& buffer = context.execution.buffer(constant_weight_);
      Words key = {weight.data - address_of(buffer), static_cast<int64_t>(weight.dtype),
                   filters.column_axis, filters.groups, static_cast<int64_t>(form)};
      key.insert(key.end(), weight.sizes, weight.strides + 5);
      key.insert(key.end(), filters.order.begin(), filters.order.end());
      const int64_t bytes = transformed ? winograd::filter_bytes(filters.channels, filters.columns)
                                        : filters.groups * panels.bytes();
      if (const float* kept = packed_weights(buffer, key, bytes, make)) return kept;
    }
    float* const to = panels.paired ? scratch + floats.bytes() / 4 : scratch;
    make(to);
    return to;
  }

  int64_t constant_weight_;
};

class Forward : public DenseStep {
 public:
  using DenseStep::DenseStep;

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const ConvShape g = shape(numbers);
    return shared_scratch_bytes(g, g.in_channels, g.out_channels, threads);
  }

  void run(const Context& context) const override {
    const ConvShape g = shape(context.numbers);
    convolve(context, g.patches(input_.view(context)),
             {weight_.view(context), 0, g.all_taps(), g.groups}, output_.view(context).floats());
  }

  // Each band of lines reads all of the weight, so that must stay in the cache too.
  bool runs_by_lines(const int64_t* numbers) const override {
    const ConvShape g = shape(numbers);
    return g.groups == 1 && !winograd::is_faster(g) && 4 * g.weights() <= topology().l2_bytes / 8;
  }

  Lines by_lines(const Context& shared) const override {
    const ConvShape g = shape(shared.numbers);
    const Matrix weight = packed(shared, {weight_.view(shared), 0, g.all_taps(), 1},
                                 multiplies_in_pairs(input_.view(shared).dtype));
    return [=, this, workspace = shared.scratch](const Context& context, Range lines, int thread) {
      Patches patches = g.patches(input_.view(context));
      Gemm gemm{{},
                weight,
                output_.view(context).floats(),
                g.out_channels,
                g.out_pixels(),
                g.out_channels,
                g.patch(),
                false,
                epilogue(context)};
      take_as_a(patches, gemm);
      multiply_part(gemm, {lines.begin * g.out_width, lines.end * g.out_width}, {0, g.out_channels},
                    workspace + thread * workspace_bytes());
    };
  }
};

class InputGradient : public DenseStep {
 public:
  using DenseStep::DenseStep;

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const ConvShape g = shape(numbers);
    const int64_t phase = g.batch * ceil_div(g.depth, g.stride_z) * ceil_div(g.height, g.stride_y) *
                          ceil_div(g.width, g.stride_x) * g.in_channels;
    return phase_offset(g, threads) + (g.phase_count() > 1 ? 4 * phase : 0);
  }

  void run(const Context& context) const override {
    const ConvShape g = shape(context.numbers);
    std::vector<int64_t> order;
    const std::vector<Patches> phases = g.phases(output_.view(context), order);
    const Filters filters(weight_.view(context), 1, std::move(order), g.groups);
    float* const result = input_.view(context).floats();
    if (phases.size() == 1) return convolve(context, phases[0], filters, result);

    // A phase must not start in the middle of a pair.
    Matrix weight =
        packed(context, filters, multiplies_in_pairs(phases[0].dtype) && g.out_channels % 2 == 0);
    auto* const phase_result =
        reinterpret_cast<float*>(context.scratch + phase_offset(g, context.threads));
    for (int64_t phase = 0; phase < std::ssize(phases); ++phase) {
      const Patches& patches = phases[phase];
      const int64_t pixels = g.batch * patches.points();
      const int64_t depth = std::ssize(patches.taps) * filters.channels;
      Gemm gemm{patches.matrix(), weight,          phase_result, g.in_channels,
                pixels,           filters.columns, depth};
      gemm.epilogue.run = [&](Range rows, Range columns) {
        for (int64_t row = rows.begin, pixel = 0, left = 0; row < rows.end;
             ++row, --left, pixel += g.stride_x) {
          if (left == 0)
            pixel = g.input_pixel(phase, patches, row),
            left = patches.grid_width - row % patches.grid_width;
          float* to = result + pixel * g.in_channels + columns.begin;
          if (depth == 0) {
            std::fill_n(to, columns.size(), 0.0F);
          } else {
            std::copy_n(phase_result + row * g.in_channels + columns.begin, columns.size(), to);
          }
        }
      };
      if (depth == 0) {
        const int tasks = threads_for(pixels * g.in_channels, 32768, context.threads);
        parallel_for(tasks, tasks, [&](int64_t task, int) {
          gemm.epilogue(share_of(pixels, tasks, task), {0, g.in_channels});
        });
      } else {
        weight = weight.from(multiply_patches(context, patches, std::move(gemm), g.groups), 0);
      }
    }
  }

 private:
  static int64_t phase_offset(const ConvShape& g, int threads) {
    return shared_scratch_bytes(g, g.out_channels, g.in_channels, threads);
  }
};

class WeightGradient : public ConvolutionStep {
 public:
  using ConvolutionStep::ConvolutionStep;

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const ConvShape g = shape(numbers);
    return threads * thread_scratch_bytes(g) + 4 * parts(g, threads) * g.weights();
  }

  void run(const Context& context) const override {
    const ConvShape g = shape(context.numbers);
    const Patches patches = g.patches(input_.view(context));
    const View grad = output_.view(context);
    const Matrix left{{grad.data, grad.dtype, 1, g.out_channels}};
    auto* sums =
        reinterpret_cast<float*>(context.scratch + context.threads * thread_scratch_bytes(g));
    const int64_t count = parts(g, context.threads), size = g.weights();
    const std::vector<Patches> groups = patches.split(g.groups);
    const int64_t filters = g.out_channels / g.groups, depth = groups[0].channels;
    const auto gemm = [&](int64_t index) {
      const Range pixels = share_of(g.out_pixels(), count, index / g.groups);
      return Gemm{left.from(index % g.groups * filters, pixels.begin),
                  groups[index % g.groups].matrix().from(pixels.begin, 0),
                  sums + index * filters * g.patch(),
                  g.patch(),
                  filters,
                  g.patch(),
                  pixels.size(),
                  false,
                  {},
                  multiplies_in_pairs(grad.dtype)};
    };
    if (!uses_winograd(g, grad.dtype) ||
        !winograd::weight_gradient(patches, grad, sums, count, context.threads, context.scratch,
                                   thread_scratch_bytes(g))) {
      multiply_all(count * g.groups, gemm, context.threads, context.scratch);
    }

    // The GEMM gives [tap, channel] for each filter, and the weight needs [channel, tap].
    float* const result = weight_.view(context).floats();
    parallel_for(context.threads, threads_for(count * size, 16384, context.threads),
                 [&](int64_t task, int) {
                   const Range channels = share_of(g.out_channels, context.threads, task);
                   for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
                     float* row = sums + channel * g.patch();
                     add_copies(row, row + size, count - 1, size, {0, g.patch()});
                     const Matrix by_tap = Matrix::of(row, depth);
                     if (g.taps() == 1) {
                       std::copy_n(row, g.patch(), result + channel * g.patch());
                     } else {
                       by_tap.transposed().copy({0, depth}, {0, g.taps()},
                                                result + channel * g.patch(), g.taps(), false);
                     }
                   }
                 });
  }

 private:
  // For a small weight and many pixels, the threads split K, which counts pixels.
  static int64_t parts(const ConvShape& g, int threads) {
    int64_t parts = std::clamp<int64_t>(g.out_pixels() / (4 * g.out_channels), 1, threads);
    while (threads % parts != 0) --parts;
    return parts;
  }
};

bool has_one_group(const ir::Node& node) { return node.as<ir::ConvAttrs>().groups == 1; }

template <typename Dense>
std::unique_ptr<Step> make(const LibraryCall& call) {
  std::unique_ptr<Step> step = make_depthwise(call);
  return step ? std::move(step) : make_step<Dense>(call);
}

// Images must be row-major. A weight may have any strides, if one of them steps through all taps.
bool takes_weight_layout(const ir::Node& node, size_t input, const ir::Window& window) {
  if (input != 1) return is_row_major(node, input, window);
  const ir::Shape& sizes = window.sizes;
  const ir::Int taps = ir::numel({sizes.begin() + 2, sizes.end()});
  return ir::compose(ir::row_major({sizes[0], sizes[1], taps}), window).has_value();
}

const LibraryTable kTable = {{ir::kConv, make<Forward>, takes_weight_layout, has_one_group},
                             {ir::kConvInputGrad, make<InputGradient>, takes_weight_layout},
                             {ir::kConvWeightGrad, make<WeightGradient>, is_row_major}};

}  // namespace
}  // namespace tarry::cpu
