#include "backends/cpu/conv/filters.h"

#include <algorithm>
#include <array>

namespace tarry::cpu {

Filters::Filters(const View& weight, int column_axis, std::vector<int64_t> order, int64_t groups)
    : weight(weight),
      column_axis(column_axis),
      order(std::move(order)),
      groups(groups),
      columns(column_axis == 0 ? weight.sizes[0] / groups : weight.sizes[1]),
      channels(column_axis == 0 ? weight.sizes[1] : weight.sizes[0] / groups),
      across_(weight.strides[column_axis]),
      down_(weight.strides[1 - column_axis]) {}

Strided Filters::from(int64_t tap, int64_t channel, int64_t column, int64_t row_stride) const {
  const int64_t element = tap * tap_stride(weight) + channel * down_ + column * across_;
  return {weight.data + element * ir::size_of(weight.dtype), weight.dtype, row_stride, across_};
}

void Filters::copy(Range rows, Range columns, float* to, int64_t ld) const {
  for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
    count = std::min(rows.end - row, channels - row % channels);
    simd().copy(from(order[row / channels], row % channels, columns.begin, down_), count,
                columns.size(), to + (row - rows.begin) * ld, ld, false);
  }
}

// Gives `visit` some channels, and the columns of a panel.
void Filters::for_each_part(int threads, const std::function<void(Range, Range)>& visit) const {
  const int64_t width = simd().panel_width, panels = ceil_div(columns, width);
  threads = threads_for(rows() * columns, 16384, threads);
  const int64_t parts = ceil_div(threads, panels);
  parallel_for(panels * parts, threads, [&](int64_t task, int) {
    const int64_t first = task / parts * width;
    visit(share_of(channels, parts, task % parts), {first, std::min(first + width, columns)});
  });
}

void Filters::for_each_channel(int threads, const Visit& visit) const {
  constexpr int64_t kRows = 144;  // whole squares for the transposition, at the usual nine taps
  const int64_t width = simd().panel_width, taps = std::ssize(order), step = tap_stride(weight);
  for_each_part(threads, [&](Range part, Range panel) {
    alignas(64) std::array<float, kRows * kWidestPanel> rows;
    for_blocks({0, taps}, kRows, [&](Range some) {
      for_blocks(part, kRows / some.size(), [&](Range block) {
        const auto copy = [&](int64_t tap, int64_t channel, int64_t stride, int64_t count,
                              int64_t ld) {
          simd().copy(from(some.begin + tap, block.begin + channel, panel.begin, stride), count,
                      panel.size(), &rows[(channel * some.size() + tap) * width], ld, true);
        };
        if (down_ == some.size() * step) {
          copy(0, 0, step, block.size() * some.size(), width);
        } else if (step == 1) {
          for (int64_t i = 0; i < block.size(); ++i) copy(0, i, step, some.size(), width);
        } else {
          for (int64_t i = 0; i < some.size(); ++i)
            copy(i, 0, down_, block.size(), some.size() * width);
        }
        for (int64_t i = 0; i < block.size(); ++i)
          visit(block.begin + i, some, panel, &rows[i * some.size() * width]);
      });
    });
  });
}

void Filters::pack(float* panels, int threads) const {
  if (groups > 1) {
    return parallel_for(groups, threads, [&](int64_t i, int) {
      Filters own = *this;
      own.groups = 1;
      own.weight.data +=
          i * weight.sizes[0] / groups * weight.strides[0] * ir::size_of(weight.dtype);
      own.pack(panels + i * Panels{rows(), columns}.bytes() / 4, 1);
    });
  }
  const int64_t width = simd().panel_width;
  const auto row_of = [&](int64_t position, int64_t channel, Range panel) {
    return panels + panel.begin * rows() + (position * channels + channel) * width;
  };
  if (order.size() == 1 || tap_stride(weight) != 1) {
    return for_each_part(threads, [&](Range part, Range panel) {
      for (int64_t i = 0; i < std::ssize(order); ++i) {
        simd().copy(from(order[i], part.begin, panel.begin, down_), part.size(), panel.size(),
                    row_of(i, part.begin, panel), width, true);
      }
    });
  }
  std::vector<int64_t> position(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) position[order[i]] = i;
  for_each_channel(threads, [&](int64_t channel, Range taps, Range panel, const float* rows) {
    for (int64_t tap = taps.begin; tap < taps.end; ++tap, rows += width) {
      std::copy_n(rows, round_up(panel.size(), simd().lanes),
                  row_of(position[tap], channel, panel));
    }
  });
}

}  // namespace tarry::cpu
