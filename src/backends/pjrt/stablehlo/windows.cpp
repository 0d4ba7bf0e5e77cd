#include "backends/pjrt/stablehlo/windows.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace tarry::pjrt {
namespace {

// The axes along which a window moves, by decreasing stride.
Dims moving_axes(const Window& window) {
  Dims axes;
  for (int64_t axis = 0; axis < std::ssize(window.sizes); ++axis) {
    if (window.sizes[axis] > 1 && window.strides[axis] > 0) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t i) { return window.strides[i]; });
  return axes;
}

Dims pick(const Dims& numbers, const Dims& axes) {
  Dims picked;
  for (int64_t axis : axes) picked.push_back(numbers[axis]);
  return picked;
}

Dims sorted(Dims numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

// Where each of `wanted` stands in `axes`.
Dims places_in(const Dims& axes, const Dims& wanted) {
  Dims places;
  for (int64_t axis : wanted) places.push_back(std::ranges::find(axes, axis) - axes.begin());
  return places;
}

Dims without_repeats(const Window& window) {
  Dims dims(window.sizes.size(), 1);
  for (int64_t axis : moving_axes(window)) dims[axis] = window.sizes[axis];
  return dims;
}

Tensor place(Writer& writer, const Window& window, int64_t part) {
  return window.as_argument ? window.as_argument(part) : writer.integer(part, DType::I64);
}

// A strided slice of an array that is seen with the dims `grid`.
struct Box {
  static std::optional<Box> of(const Window& window, int64_t count) {
    Dims sizes, strides;
    for (int64_t axis : moving_axes(window)) {
      if (sizes.empty() || strides.back() != window.sizes[axis] * window.strides[axis]) {
        sizes.push_back(1);
        strides.push_back(0);
      }
      sizes.back() *= window.sizes[axis];
      strides.back() = window.strides[axis];
    }
    if (strides.empty() || strides.back() > 1) sizes.push_back(1), strides.push_back(1);
    Box box{.sizes = sizes};
    for (int64_t i = 0, outer = count; i < std::ssize(sizes); ++i) {
      const int64_t pitch = std::gcd(outer, strides[i]);
      box.grid.push_back(outer / pitch);
      box.starts.push_back(window.offset % outer / pitch);
      box.steps.push_back(strides[i] / pitch);
      box.spans.push_back((sizes[i] - 1) * box.steps[i] + 1);
      if (box.starts[i] + box.spans[i] > box.grid[i]) return std::nullopt;
      outer = pitch;
    }
    return box;
  }

  // Appends the start indices to `operands`.
  std::vector<Tensor> at_corner(std::vector<Tensor> operands, const Window& window) const {
    Writer& writer = *operands[0].writer;
    for (size_t i = 0; i < grid.size(); ++i) {
      operands.push_back(spans[i] == grid[i] ? writer.integer(0, DType::I64)
                                             : place(writer, window, starts[i]));
    }
    return operands;
  }

  // Covers the box from its first element to its last, including the gaps.
  Tensor spanned(const Tensor& source, const Window& window) const {
    const Tensor x = reshape(source, grid);
    if (spans == grid || !window.as_argument) return slice(x, starts, spans, Dims(grid.size(), 1));
    return x.writer->op("dynamic_slice", at_corner({x}, window), x.dtype, spans,
                        array("slice_sizes", spans));
  }

  Dims sizes, grid = {}, starts = {}, steps = {}, spans = {};
};

// The runs of neighbouring elements that a gather or a scatter moves.
struct Runs {
  Runs(const Tensor& array, const Window& window, const std::vector<Tensor>& indices)
      : dims(window.sizes.begin() + std::ssize(indices), window.sizes.end()) {
    Window rest{dims,
                {window.strides.begin() + std::ssize(indices), window.strides.end()},
                window.offset,
                window.as_argument};
    if (!dims.empty() && rest.strides.back() == 1 &&
        std::ranges::all_of(indices, [](const Tensor& x) { return x.dims.back() == 1; })) {
      length = std::exchange(rest.sizes.back(), 1);
    }
    const DType dtype = array.count() < INT32_MAX ? DType::I32 : DType::I64;
    starts = positions(*array.writer, rest, dtype);
    for (size_t i = 0; i < indices.size(); ++i) {
      const Tensor& index = indices[i];
      const Tensor clamped =
          pointwise("clamp", {index.like(0), index, index.like(window.sizes[i] - 1)});
      starts = starts + convert(clamped, dtype) * starts.like(window.strides[i]);
    }
    starts = expand(starts, rest.sizes);
    if (length == 1) rest.sizes.push_back(1);
    starts = reshape(starts, rest.sizes);
  }

  // The dims of the elements: those of `starts`, but with whole runs along the last axis.
  Dims moved() const {
    Dims result = starts.dims;
    result.back() = length;
    return result;
  }
  std::string last_axis() const { return std::to_string(starts.rank() - 1); }

  Dims dims;
  int64_t length = 1;
  Tensor starts;
};

}  // namespace

Tensor positions(Writer& writer, const Window& window, DType dtype) {
  Tensor total =
      reshape(convert(place(writer, window, window.offset), dtype), Dims(window.sizes.size(), 1));
  for (int64_t axis : moving_axes(window)) {
    total = total + iota(writer, dtype, window.sizes, axis) * total.like(window.strides[axis]);
  }
  return total;
}

Tensor read(const Tensor& source, const Window& window) {
  const Dims dims = without_repeats(window), axes = moving_axes(window);
  const std::optional<Box> box = Box::of(window, source.count());
  if (!box) return gather(source, {dims, window.strides, window.offset, window.as_argument}, {});
  const Tensor picked =
      slice(box->spanned(source, window), Dims(box->grid.size()), box->sizes, box->steps);
  return reshape(transpose(reshape(picked, pick(dims, axes)), places_in(axes, sorted(axes))), dims);
}

Tensor in_memory_order(const Window& window, const Tensor& value) {
  const Dims axes = moving_axes(window), given = sorted(axes);
  return flatten(transpose(reshape(value, pick(window.sizes, given)), places_in(given, axes)));
}

Tensor write(const Tensor& target, const Window& window, const Tensor& value) {
  const std::optional<Box> box = Box::of(window, target.count());
  // XLA's CPU plugin computes a slice's update as it writes it, and may read its own writes.
  const bool overlaps = value.count() < target.count() && target.writer->reads(value, target);
  if (!box || overlaps || without_repeats(window) != window.sizes) {
    return scatter(target, window, {}, value, ir::Combine::Assign, {});
  }
  Tensor patch = reshape(in_memory_order(window, value), box->sizes);
  if (box->spans != box->sizes) {
    Dims gaps = box->steps;
    for (int64_t& gap : gaps) --gap;
    const Dims none(gaps.size());
    const Tensor written = expand(target.writer->integer(1, DType::Bool), box->sizes);
    patch = select(pad(written, none, gaps), pad(patch, none, gaps), box->spanned(target, window));
  }
  if (patch.count() == target.count()) return flatten(patch);
  return flatten(target.writer->op("dynamic_update_slice",
                                   box->at_corner({reshape(target, box->grid), patch}, window),
                                   target.dtype, box->grid));
}

Tensor gather(const Tensor& source, const Window& window, const std::vector<Tensor>& indices) {
  const Runs runs(source, window, indices);
  return reshape(
      source.writer->op("gather", {flatten(source), runs.starts}, source.dtype, runs.moved(),
                        "dimension_numbers = #stablehlo.gather<offset_dims = [" + runs.last_axis() +
                            "], start_index_map = [0], index_vector_dim = " + runs.last_axis() +
                            ">, " + array("slice_sizes", {runs.length})),
      runs.dims);
}

Tensor scatter(const Tensor& target, const Window& window, const std::vector<Tensor>& indices,
               const Tensor& value, ir::Combine combine, const Tensor& condition) {
  const Runs runs(target, window, indices);
  // What falls outside the array is dropped.
  const Tensor starts =
      condition ? select(condition, runs.starts, runs.starts.like(target.count())) : runs.starts;
  return target.writer->op(
      "scatter", {target, starts, reshape(value, runs.moved())}, target.dtype, target.dims,
      "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [" + runs.last_axis() +
          "], scatter_dims_to_operand_dims = [0], index_vector_dim = " + runs.last_axis() + ">",
      combiner(combine, target.dtype));
}

Tensor reinterpret(const Tensor& contents, DType dtype, int64_t bytes) {
  if (contents.dtype == dtype) return contents;
  const auto bitcast = [](const Tensor& x, DType to, const Dims& dims) {
    return x.dtype == to ? x : flatten(x.writer->op("bitcast_convert", {x}, to, dims));
  };
  const auto in_bytes = [](int64_t count, DType type) {
    return ir::size_of(type) == 1 ? Dims{count} : Dims{count, ir::size_of(type)};
  };
  const int64_t count = elements_in(bytes, dtype);
  if (ir::size_of(contents.dtype) == ir::size_of(dtype)) return bitcast(contents, dtype, {count});
  const Tensor raw = bitcast(contents, DType::U8, in_bytes(contents.count(), contents.dtype));
  const Tensor padded =
      pad(slice(raw, {0}, {bytes}, {1}), {count * ir::size_of(dtype) - bytes}, {0});
  return bitcast(reshape(padded, in_bytes(count, dtype)), dtype, {count});
}

}  // namespace tarry::pjrt
