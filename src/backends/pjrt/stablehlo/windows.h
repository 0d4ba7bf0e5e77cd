// Reads and writes through strided windows, which StableHLO lacks. A window that cuts a box out
// of some reshape of its array becomes a slice. Any other becomes a gather or a scatter.
#pragma once

#include <functional>
#include <optional>

#include "backends/pjrt/stablehlo/writer.h"

namespace tarry::pjrt {

// An ir::Window with its numbers filled in.
struct Window {
  Dims sizes, strides;
  int64_t offset = 0;
  // If set, it turns parts of the offset into arguments, so that the text does not depend on them.
  std::function<Tensor(int64_t)> as_argument = nullptr;
};

// An order lists axes, outermost first. An empty one changes nothing.
Dims permuted(const Dims& dims, const Dims& order);
Window permuted(const Window& window, const Dims& order);
Dims inverse(const Dims& order);
// The order in which its axes lie, with those of size 1 left in place. None if it broadcasts.
std::optional<Dims> memory_order(const Window& window);
// The same elements of an array with these dims, once that has been transposed to `order`.
std::optional<Window> through_transpose(const Window& window, const Dims& dims, const Dims& order);
// The likeliest dims of an array of `count` elements that is seen through this window.
Dims dims_behind(const Window& window, int64_t count);

// Where the elements of a window lie. Axes with stride 0 get size 1, here and in `read`.
Tensor positions(Writer& writer, const Window& window, DType dtype);
Tensor read(const Tensor& source, const Window& window);
// Returns the new contents of `target`. Here and below, contents may have any dims.
Tensor write(const Tensor& target, const Window& window, const Tensor& value, ir::Combine combine);
// The contents of an array that the window covers.
Tensor in_memory_order(const Window& window, const Tensor& value);

// `indices` pick along the window's first axes, and are clamped.
Tensor gather(const Tensor& source, const Window& window, const std::vector<Tensor>& indices);
// Changes nothing if there is a `condition` and it is false.
Tensor scatter(const Tensor& target, const Window& window, const std::vector<Tensor>& indices,
               const Tensor& value, ir::Combine combine, const Tensor& condition);

// The same `bytes` as elements of `dtype`, the last of which may be padded.
Tensor reinterpret(const Tensor& contents, DType dtype, int64_t bytes);
constexpr int64_t elements_in(int64_t bytes, DType dtype) {
  return (bytes + ir::size_of(dtype) - 1) / ir::size_of(dtype);
}

}  // namespace tarry::pjrt
