#include "ir/window.h"

#include <algorithm>
#include <numeric>

namespace tarry::ir {
namespace {

// The same elements in the same order, on as few axes as strides allow.
Window coalesced(const Window& window) {
  Window result{{}, {}, window.offset};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Int size = window.sizes[axis], stride = window.strides[axis];
    if (size == 1) continue;
    if (result.rank() > 0 && result.strides.back() == size * stride) {
      result.sizes.back() *= size;
      result.strides.back() = stride;
    } else {
      result.sizes.push_back(size);
      result.strides.push_back(stride);
    }
  }
  return result;
}

}  // namespace

Int numel(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Int(1), std::multiplies());
}

int64_t numel_hint(const Shape& shape) {
  int64_t product = 1;
  for (Int size : shape) product *= size.hint();
  return product;
}

Axes all_axes(int rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Window make_window(Shape sizes, Shape strides, Int offset) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) sizes[axis] = 1, strides[axis] = 0;
  }
  return {std::move(sizes), std::move(strides), offset};
}

Window row_major(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return make_window(shape, std::move(strides), 0);
}

Window laid_out(const Shape& shape, const Axes& order) {
  Shape strides(shape.size());
  Int stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return make_window(shape, std::move(strides), 0);
}

Window permuted(const Window& window, const Axes& order) {
  Window result{Shape(order.size()), Shape(order.size()), window.offset};
  for (size_t i = 0; i < order.size(); ++i) {
    result.sizes[i] = window.sizes[order[i]];
    result.strides[i] = window.strides[order[i]];
  }
  return result;
}

Axes stride_order(const Window& window) {
  Axes order = all_axes(window.rank());
  const auto comes_before = [&](int a, int b) {
    const Int x = window.strides[a], y = window.strides[b];
    return y != 0 && (x == 0 || x > y);
  };
  // An insertion sort, as `stable_sort` would allocate.
  for (auto axis = order.begin(); axis != order.end(); ++axis)
    std::rotate(std::upper_bound(order.begin(), axis, *axis, comes_before), axis, axis + 1);
  return order;
}

bool is_dense(const Window& window) {
  const Axes order = stride_order(window);
  Int stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (window.sizes[*axis] == 1) continue;
    if (window.strides[*axis] != stride) return false;
    stride *= window.sizes[*axis];
  }
  return true;
}

Int end_of(const Window& window) {
  Int end = window.offset + 1;
  for (int axis = 0; axis < window.rank(); ++axis) {
    end += (window.sizes[axis] - 1) * window.strides[axis];
  }
  return end;
}

std::optional<Window> compose(const Window& outer, const Window& inner) {
  const Window digits = coalesced(inner);
  Window result = outer;
  if (digits.rank() <= 1) {
    const Int scale = digits.rank() == 1 ? digits.strides[0] : 0;
    for (Int& stride : result.strides) stride *= scale;
    result.offset = inner.offset + outer.offset * scale;
    return result;
  }
  // An element's row-major index is a mixed-radix number with one digit for each axis of `inner`.
  // Each axis of `outer` must change a single digit, and their sum must never carry.
  const Shape place = row_major(digits.sizes).strides;
  Shape reach(digits.rank());
  result.offset = inner.offset;
  for (int d = 0; d < digits.rank(); ++d) {
    reach[d] = outer.offset / place[d] % digits.sizes[d];
    result.offset += reach[d] * digits.strides[d];
  }
  for (int axis = 0; axis < outer.rank(); ++axis) {
    const Int stride = outer.strides[axis];
    if (stride == 0) continue;
    int d = 0;
    while (stride < place[d]) ++d;
    if (stride % place[d] != 0) return std::nullopt;
    const Int step = stride / place[d];
    reach[d] += step * (outer.sizes[axis] - 1);
    result.strides[axis] = step * digits.strides[d];
  }
  for (int d = 1; d < digits.rank(); ++d) {
    if (reach[d] >= digits.sizes[d]) return std::nullopt;
  }
  return result;
}

}  // namespace tarry::ir
