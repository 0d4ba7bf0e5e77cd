#include "torch/signature/strides.h"

#include <c10/core/MemoryFormat.h>

#include <algorithm>

namespace tarry::aten {
namespace {

// `order` lists the axes innermost first.
Words strides_in_order(const Words& sizes, const ir::Axes& order) {
  Words strides(sizes.size());
  int64_t stride = 1;
  for (int axis : order) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
  return strides;
}

ir::Axes row_major_order(size_t rank) {
  ir::Axes order = ir::all_axes(static_cast<int>(rank));
  std::ranges::reverse(order);
  return order;
}

ir::Axes channels_last_order(size_t rank) {
  ir::Axes order = row_major_order(rank);
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

bool lies_in_order(const OperandType& type, const ir::Axes& order) {
  const Words dense = strides_in_order(type.sizes, order);
  return extent_of(type) == 0 || std::ranges::all_of(order, [&](int axis) {
           return type.sizes[axis] == 1 || type.strides[axis] == dense[axis];
         });
}

// Positive if axis `a` lies outside `b` in the first input that can tell, and 0 if none can.
int compare_axes(const Words& sizes, std::span<const OperandType> inputs, int a, int b) {
  for (const OperandType& input : inputs) {
    const auto stride = [&](int axis) -> int64_t {
      const int64_t own = axis - (std::ssize(sizes) - std::ssize(input.sizes));
      return own < 0 || input.sizes[own] != sizes[axis] ? 0 : input.strides[own];
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) > stride(b) ? 1 : -1;
    if (sizes[a] > sizes[b]) return 1;
  }
  return 0;
}

}  // namespace

Words contiguous_strides(const Words& sizes) {
  return strides_in_order(sizes, row_major_order(sizes.size()));
}

Words elementwise_strides(const Words& sizes, std::span<const OperandType> inputs) {
  ir::Axes order = row_major_order(sizes.size());
  const auto all_lie_in = [&](const ir::Axes& axes) {
    return std::ranges::all_of(
        inputs, [&](const OperandType& x) { return x.sizes == sizes && lies_in_order(x, axes); });
  };
  if (all_lie_in(order)) return strides_in_order(sizes, order);
  if (sizes.size() == 4 && all_lie_in(channels_last_order(4)))
    return strides_in_order(sizes, channels_last_order(4));
  // An insertion sort that steps over the pairs that have no order.
  for (int i = 1; i < std::ssize(order); ++i) {
    for (int moving = i, other = i - 1; other >= 0; --other) {
      const int verdict = compare_axes(sizes, inputs, order[other], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  if (order == row_major_order(sizes.size())) return strides_in_order(sizes, order);
  // Here, unlike elsewhere, the axes outside an empty one get the stride 0.
  Words strides = strides_in_order(sizes, order);
  const auto empty = std::ranges::find(order, 0, [&](int axis) { return sizes[axis]; });
  if (empty != order.end())
    std::for_each(empty + 1, order.end(), [&](int axis) { strides[axis] = 0; });
  return strides;
}

Words memory_format_strides(const Words& sizes, std::span<const OperandType> inputs) {
  const bool channels_last = std::ranges::any_of(inputs, [&](const OperandType& x) {
    if (x.sizes.size() != sizes.size()) return false;
    const c10::IntArrayRef shape(x.sizes), strides(x.strides);
    return c10::is_channels_last_strides_2d(shape, strides) ||
           c10::is_channels_last_strides_3d(shape, strides);
  });
  return channels_last ? strides_in_order(sizes, channels_last_order(sizes.size()))
                       : contiguous_strides(sizes);
}

int64_t extent_of(const OperandType& type) {
  int64_t extent = 1;
  for (size_t axis = 0; axis < type.sizes.size(); ++axis) {
    if (type.sizes[axis] == 0) return 0;
    extent += (type.sizes[axis] - 1) * type.strides[axis];
  }
  return extent;
}

bool may_overlap_itself(const OperandType& type) {
  if (extent_of(type) == 0) return false;
  ir::Axes order = row_major_order(type.sizes.size());
  std::ranges::stable_sort(order, {}, [&](int axis) { return type.strides[axis]; });
  int64_t extent = 1;
  for (int axis : order) {
    if (type.sizes[axis] > 1 && type.strides[axis] < extent) return true;
    extent += (type.sizes[axis] - 1) * type.strides[axis];
  }
  return false;
}

bool may_overlap(const OperandType& a, int64_t a_offset, const OperandType& b, int64_t b_offset) {
  if (extent_of(a) == 0 || extent_of(b) == 0) return false;
  // Modulo some period, such as the stride of a row, the two may keep to separate intervals.
  const auto apart_modulo = [&](int64_t period) {
    const auto interval = [&](const OperandType& x, int64_t offset) {
      int64_t end = offset % period + 1;
      for (size_t axis = 0; axis < x.sizes.size(); ++axis)
        end += (x.sizes[axis] - 1) * (x.strides[axis] % period);
      return std::pair(offset % period, end);
    };
    if (period == 0) return false;
    const auto [first, second] = std::minmax({interval(a, a_offset), interval(b, b_offset)});
    return first.second <= second.first && second.second - first.first <= period;
  };
  return !apart_modulo(INT64_MAX) && std::ranges::none_of(a.strides, apart_modulo) &&
         std::ranges::none_of(b.strides, apart_modulo);
}

}  // namespace tarry::aten
