#include "backends/cpu/conv/winograd.h"

#include <algorithm>
#include <atomic>

#include "support/settings.h"

namespace tarry::cpu::winograd {
namespace {

constexpr int kPoints = 16;
// Random weights, even those that were stored in float16, have far fewer zeros than one in this
// many. Masking one tap of one filter gives more, in a layer of up to 7,000 filters.
constexpr int64_t kWeightsPerChanceZero = 1 << 16;
// This many tiles and channels are processed together, so that they fit in the L2 cache.
constexpr int64_t kMostTiles = 60, kGroup = kWidestPanel, kWideGroup = 2 * kGroup;

// One matrix for each point of the basis. The gaps keep them from sharing the cache's sets.
struct Planes {
  static int64_t floats(int64_t rows, int64_t ld) { return kPoints * (rows * ld + 16); }
  Planes(float* data, int64_t rows, int64_t ld) : data(data), ld(ld), size(rows * ld + 16) {}

  float* end() const { return data + kPoints * size; }
  float* at(int point, int64_t row = 0, int64_t column = 0) const {
    return data + point * size + row * ld + column;
  }
  template <typename Pointer>
  void point_to(int64_t row, Pointer* pointers) const {
    for (int point = 0; point < kPoints; ++point) pointers[point] = at(point, row);
  }

  float* data;
  int64_t ld, size;
};

int64_t padded(int64_t channels) { return round_up(channels, 32) + 16; }

// The squares of channels-last images that belong to the 2x2 tiles of a grid.
struct Tiles {
  // These are the 4x4 squares that the tiles read of the input.
  explicit Tiles(const Patches& p) : Tiles(p, p.images, p.dtype, p.height, p.width, p.channels) {
    side = 4, origin = p.taps.front();
    if (p.taps.back().y < origin.y) origin = p.taps.back();
  }
  Tiles(const Patches& grid, const void* images, ir::DType dtype, int64_t height, int64_t width,
        int64_t channels)
      : images(static_cast<char*>(const_cast<void*>(images))),
        dtype(dtype),
        height(height),
        width(width),
        channels(channels),
        down(ceil_div(grid.grid_height, 2)),
        across(ceil_div(grid.grid_width, 2)) {}

  template <typename Pointer>
  void point_to(int64_t tile, int64_t channel, float* outside, Pointer* pointers) const {
    const int64_t line = tile / across, size = ir::size_of(dtype);
    const int64_t top = line % down * 2 + origin.y, left = tile % across * 2 + origin.x;
    for (int64_t y = top; y < top + side; ++y) {
      for (int64_t x = left; x < left + side; ++x) {
        const int64_t element = ((line / down * height + y) * width + x) * channels + channel;
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        *pointers++ =
            inside ? static_cast<Pointer>(static_cast<void*>(images + element * size)) : outside;
      }
    }
  }

  void transform(Simd::Transform change, Range tiles, Range some, float* zeros,
                 const Planes& to) const {
    Square square{.channels = some.size(), .dtype = dtype};
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      point_to(tile, some.begin, zeros, square.from);
      to.point_to(tile - tiles.begin, square.to);
      change(square);
    }
  }

  // The first pixel of a line of tiles.
  int64_t pixel_of(int64_t line) const { return (line / down * height + line % down * 2) * width; }

  char* images;
  ir::DType dtype;
  int64_t height, width, channels, down, across, side = 2;
  Patches::Tap origin = {0, 0};
};

// Splits the range into as few blocks as possible, of nearly equal sizes.
template <typename Body>
void for_even_blocks(Range range, int64_t most, const Body& body) {
  const int64_t blocks = ceil_div(range.size(), most);
  for (int64_t i = 0; i < blocks; ++i) {
    const Range block = share_of(range.size(), blocks, i);
    body(Range{range.begin + block.begin, range.begin + block.end});
  }
}

// The planes of the filters for the panel that starts at `column`.
Planes filter_planes(const float* transformed, int64_t channels, int64_t column) {
  const int64_t width = simd().panel_width;
  return {const_cast<float*>(transformed) + column / width * Planes::floats(channels, width),
          channels, width};
}

// Transformed filters end in a gap, whose last float says whether they are masked.
int64_t mask_flag_at(int64_t channels, int64_t columns) {
  return filter_bytes(channels, columns) / 4 - 1;
}

// Returns false if some result is not finite.
bool convolve_tiles(const Tiles& input, const Tiles& output, const float* transformed, Range tiles,
                    Range columns, float* workspace) {
  const int64_t channels = input.channels, width = simd().panel_width;
  float* const zeros = workspace;
  float* const discarded = zeros + padded(channels);
  const Planes in(discarded + kGroup, kMostTiles, padded(channels)),
      out(in.end(), kMostTiles, kGroup);
  std::fill_n(zeros, channels, 0.0F);
  bool finite = true;
  for_even_blocks(tiles, kMostTiles, [&](Range block) {
    input.transform(simd().transform_input, block, {0, channels}, zeros, in);
    for_blocks(columns, kGroup, [&](Range group) {
      for_blocks(group, width, [&](Range panel) {
        const Planes filters = filter_planes(transformed, channels, panel.begin);
        for (int point = 0; point < kPoints; ++point) {
          simd().floats.multiply({block.size(), panel.size(), channels, in.at(point), in.ld,
                                  filters.at(point), width,
                                  out.at(point, 0, panel.begin - group.begin), out.ld, false,
                                  prefetch_evenly(simd().floats, filters.at(point + 1),
                                                  4 * filters.size, block.size(), channels)});
        }
      });
      Square square{.channels = group.size()};
      for (int64_t tile = block.begin; tile < block.end; ++tile) {
        out.point_to(tile - block.begin, square.from);
        output.point_to(tile, group.begin, discarded, square.to);
        finite = simd().transform_output(square) && finite;
      }
    });
  });
  return finite;
}

// The part of the weight's gradient that comes from `tiles`, for some filters and channels.
bool add_up_tiles(const Tiles& input, const Tiles& grad, Range tiles, Range filters, Range channels,
                  float* sums, char* workspace) {
  const int64_t width = simd().panel_width;
  auto* const zeros = reinterpret_cast<float*>(workspace);
  float* const transposed = zeros + kWideGroup;
  const Planes in(transposed + kGroup * padded(kMostTiles), kMostTiles, padded(channels.size()));
  const Planes out(in.end(), kMostTiles, kGroup),
      total(out.end(), kGroup, round_up(channels.size(), 16));
  std::fill_n(zeros, kWideGroup, 0.0F);
  if (tiles.size() == 0) std::fill(total.data, total.end(), 0.0F);
  for_even_blocks(tiles, kMostTiles, [&](Range block) {
    input.transform(simd().transform_input, block, channels, zeros, in);
    grad.transform(simd().transform_output_gradient, block, filters, zeros, out);
    for (int point = 0; point < kPoints; ++point) {
      Matrix::of(out.at(point), 1, out.ld)
          .copy({0, filters.size()}, {0, block.size()}, transposed, padded(kMostTiles), true);
      for_blocks({0, channels.size()}, width, [&](Range panel) {
        simd().floats.multiply({filters.size(), panel.size(), block.size(), transposed,
                                padded(kMostTiles), in.at(point, 0, panel.begin), in.ld,
                                total.at(point, 0, panel.begin), total.ld,
                                block.begin > tiles.begin});
      });
    }
  });
  bool finite = true;
  Square square{.channels = channels.size()};
  for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
    total.point_to(filter - filters.begin, square.from);
    for (int tap = 0; tap < 9; ++tap)
      square.to[tap] = sums + (filter * 9 + tap) * input.channels + channels.begin;
    finite = simd().transform_filter_gradient(square) && finite;
  }
  return finite;
}

}  // namespace

bool is_faster(const ConvShape& g) {
  if (g.kernel_height != 3 || g.kernel_width != 3 || g.stride_y * g.stride_x != 1 ||
      g.dilation_y * g.dilation_x != 1 || g.groups != 1 || g.depth != 1 || g.kernel_depth != 1 ||
      g.pad_z != 0 || g.stride_z != 1) {
    return false;
  }
  // Costs count multiplications for each pair of channels. Transforming the weight costs 24 tiles.
  const double tiles = g.batch * ceil_div(g.out_height, 2) * ceil_div(g.out_width, 2);
  const double transforms = 12.0 / g.in_channels + 12.0 / g.out_channels;
  return kPoints * (tiles * (1 + transforms) + 24) < 9.0 * g.out_pixels();
}

bool is_chosen(const ConvShape& g) { return is_faster(g) && settings().winograd.number() != 0; }

int64_t workspace_bytes(const ConvShape& g) {
  const int64_t ld = padded(std::max({g.in_channels, g.out_channels, kWideGroup}));
  const int64_t floats = ld + kGroup * padded(kMostTiles) + Planes::floats(kMostTiles, ld) +
                         Planes::floats(kMostTiles, kGroup) + Planes::floats(kGroup, kWideGroup);
  return std::max(4 * floats, cpu::workspace_bytes());
}

int64_t filter_bytes(int64_t channels, int64_t columns) {
  return 4 * ceil_div(columns, simd().panel_width) * Planes::floats(channels, simd().panel_width);
}

void transform_filters(const Filters& filters, float* to, int threads) {
  // The input's gradient meets the taps in reverse.
  const bool reversed = filters.column_axis == 1;
  std::atomic<int64_t> zeros = 0;
  filters.for_each_channel(threads, [&](int64_t channel, Range, Range panel, const float* rows) {
    Square square{.channels = round_up(panel.size(), simd().lanes)};
    int found = 0;
    for (int tap = 0; tap < 9; ++tap) {
      const float* row = rows + tap * simd().panel_width;
      square.from[reversed ? 8 - tap : tap] = row;
      for (int64_t column = 0; column < panel.size(); ++column) found += row[column] == 0 ? 1 : 0;
    }
    if (found > 0) zeros += found;
    filter_planes(to, filters.channels, panel.begin).point_to(channel, square.to);
    simd().transform_filter(square);
  });
  const bool masked = zeros > filters.rows() * filters.columns / kWeightsPerChanceZero;
  to[mask_flag_at(filters.channels, filters.columns)] = masked ? 1 : 0;
}

bool is_masked(const float* transformed, int64_t channels, int64_t columns) {
  return transformed[mask_flag_at(channels, columns)] != 0;
}

void convolve(const Gemm& gemm, const Patches& patches, const float* transformed, int threads,
              char* workspaces, int64_t workspace_bytes) {
  const Tiles input(patches);
  const Tiles output(patches, gemm.c, ir::DType::F32, patches.grid_height, patches.grid_width,
                     gemm.columns);
  // Tasks take whole lines of tiles, so that their pixels are one range of the GEMM's rows.
  const int64_t lines = gemm.rows / (output.height * output.width) * output.down;
  const int64_t down = ceil_div(lines, std::max<int64_t>(kMostTiles / output.across, 1));
  const int64_t across = down >= 4 * threads
                             ? 1
                             : std::min<int64_t>(threads / std::gcd<int64_t>(down, threads),
                                                 ceil_div(gemm.columns, kGroup));
  parallel_for(down * across, threads, [&](int64_t task, int thread) {
    const Range own = share_of(lines, down, task % down);
    const Range columns = share_of(gemm.columns, across, task / down, kGroup);
    const Range rows{output.pixel_of(own.begin), output.pixel_of(own.end)};
    char* const workspace = workspaces + thread * workspace_bytes;
    if (!convolve_tiles(input, output, transformed,
                        {own.begin * output.across, own.end * output.across}, columns,
                        reinterpret_cast<float*>(workspace))) {
      multiply_part(gemm, rows, columns, workspace);
    } else {
      gemm.epilogue(rows, columns);
    }
  });
}

bool weight_gradient(const Patches& patches, const View& grad, float* sums, int64_t parts,
                     int threads, char* workspaces, int64_t workspace_bytes) {
  const int64_t filters = grad.sizes[4], channels = patches.channels;
  const Tiles input(patches),
      output(patches, grad.data, grad.dtype, grad.sizes[2], grad.sizes[3], filters);
  const int64_t down = ceil_div(filters, kGroup), across = ceil_div(channels, kWideGroup);
  std::atomic<bool> finite = true;
  parallel_for(parts * down * across, threads, [&](int64_t task, int thread) {
    const int64_t part = task / (down * across);
    if (!add_up_tiles(
            input, output, share_of(grad.sizes[0] * output.down * output.across, parts, part),
            share_of(filters, down, task / across % down, 16),
            share_of(channels, across, task % across, kGroup), sums + part * filters * 9 * channels,
            workspaces + thread * workspace_bytes)) {
      finite = false;
    }
  });
  return finite;
}

}  // namespace tarry::cpu::winograd
