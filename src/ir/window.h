// Strided windows: how one array's elements map onto another's.
#pragma once

#include <optional>
#include <vector>

#include "ir/int.h"
#include "support/small_vector.h"

namespace tarry::ir {

using Shape = SmallVector<Int, 4>;
using Axes = std::vector<int>;

// Element (i, j, ...) stands at `offset + i * strides[0] + j * strides[1] + ...`. Strides are never
// negative, and an axis of size 1 has stride 0, so that equal windows compare equal.
struct Window {
  Shape sizes, strides;
  Int offset;

  int rank() const { return static_cast<int>(sizes.size()); }
  bool operator==(const Window&) const = default;
};

Int numel(const Shape& shape);
// Unlike `numel`, this leaves nothing on the tape.
int64_t numel_hint(const Shape& shape);
Axes all_axes(int rank);

Window make_window(Shape sizes, Shape strides, Int offset);
Window row_major(const Shape& shape);
// A window without gaps whose axes lie in memory in `order`, outermost first.
Window laid_out(const Shape& shape, const Axes& order);
Window permuted(const Window& window, const Axes& order);
// Sorts the axes by decreasing stride. Those with stride 0 come first.
Axes stride_order(const Window& window);
// Whether it covers a range of positions with neither gap nor repeat.
bool is_dense(const Window& window);
// One past the last position that a window with elements touches.
Int end_of(const Window& window);

// `outer` picks from the elements of `inner`, numbered row by row. Gives the window that picks the
// same elements from what `inner` looks at, if strides can express it.
std::optional<Window> compose(const Window& outer, const Window& inner);

}  // namespace tarry::ir
