#include "backends/pjrt/stablehlo/windows.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <utility>

namespace tarry::pjrt {
namespace {

constexpr int64_t kMostFixedSlack = 4;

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
  // Axes are merged only if they must be, since a partitioner cannot keep them all split then.
  static std::optional<Box> of(const Window& window, int64_t count) {
    std::optional<Box> box = of(window, count, false);
    return box ? box : of(window, count, true);
  }

  static std::optional<Box> of(const Window& window, int64_t count, bool merges) {
    Dims sizes, strides;
    for (int64_t axis : moving_axes(window)) {
      if (!merges || sizes.empty() || strides.back() != window.sizes[axis] * window.strides[axis]) {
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

  // A constant start makes faster code, and each one costs a compile. So it is one only where the
  // box has few places to go, as in a stencil.
  bool is_fixed(size_t axis) const { return grid[axis] - spans[axis] <= kMostFixedSlack; }
  bool is_fixed() const {
    return std::ranges::all_of(std::views::iota(size_t{0}, grid.size()),
                               [&](size_t i) { return is_fixed(i); });
  }

  // Appends the start indices to `operands`.
  std::vector<Tensor> at_corner(std::vector<Tensor> operands, const Window& window) const {
    Writer& writer = *operands[0].writer;
    for (size_t i = 0; i < grid.size(); ++i) {
      operands.push_back(is_fixed(i) ? writer.integer(starts[i], DType::I64)
                                     : place(writer, window, starts[i]));
    }
    return operands;
  }

  // Covers the box from its first element to its last, including the gaps.
  Tensor spanned(const Tensor& source, const Window& window) const {
    const Tensor x = reshape(source, grid);
    if (is_fixed() || !window.as_argument) return slice(x, starts, spans, Dims(grid.size(), 1));
    return x.writer->op("dynamic_slice", at_corner({x}, window), x.dtype, spans,
                        array("slice_sizes", spans));
  }

  // What `spanned` gives, with the box's elements replaced.
  Tensor interleaved(const Tensor& source, const Window& window, const Tensor& patch) const {
    if (spans == sizes) return patch;
    Dims gaps = steps;
    for (int64_t& gap : gaps) --gap;
    const Dims none(gaps.size());
    const Tensor covered = expand(source.writer->integer(1, DType::Bool), sizes);
    return select(pad(covered, none, gaps), pad(patch, none, gaps), spanned(source, window));
  }

  // A new array, in which what lies around the box is joined to what spans it.
  Tensor surrounded(const Tensor& whole, Tensor inner) const {
    for (int64_t axis = whole.rank(); axis-- > 0;) {
      Dims corner = starts, dims = inner.dims;
      std::fill(corner.begin() + axis, corner.end(), 0);
      const auto margin = [&](int64_t first, int64_t end) {
        corner[axis] = first, dims[axis] = end - first;
        return slice(whole, corner, dims, Dims(dims.size(), 1));
      };
      Tensors parts = {inner};
      if (starts[axis] > 0) parts.insert(parts.begin(), margin(0, starts[axis]));
      if (const int64_t end = starts[axis] + spans[axis]; end < grid[axis])
        parts.push_back(margin(end, grid[axis]));
      inner = concatenate(parts, axis);
    }
    return inner;
  }

  Dims sizes = {}, grid = {}, starts = {}, steps = {}, spans = {};
};

DType index_type(const Tensor& array) {
  return array.count() < INT32_MAX ? DType::I32 : DType::I64;
}

Tensor clamped(const Tensor& index, int64_t size, DType dtype) {
  const Tensor x = dtype == DType::I64 ? convert(index, dtype) : index;
  return convert(pointwise("clamp", {x.like(0), x, x.like(size - 1)}), dtype);
}

// The slices that a gather or a scatter moves. The array is seen with `dims`. Its first axes are
// picked along, by the last axis of `starts`, and a slice spans some of each of the others.
struct Slices {
  Slices(const Tensor& array, const Window& window, const Tensors& indices)
      : result(window.sizes.begin() + std::ssize(indices), window.sizes.end()) {
    const bool covers = window.offset == 0 && count_of(without_repeats(window)) == array.count() &&
                        Box::of(window, array.count());
    if (!covers || !of_whole_array(array, window, indices)) of_flat_array(array, window, indices);
  }

  // The dims of the slices, as the op takes or gives them.
  Dims moved() const {
    Dims all(starts.dims.begin(), starts.dims.end() - 1);
    all.insert(all.end(), sizes.begin() + collapsed, sizes.end());
    return all;
  }
  // The op's dimension numbers, under these names.
  std::string numbers(const char* spanned, const char* dropped, const char* picked) const {
    const auto field = [](const char* name, int64_t first, int64_t count) {
      Dims axes(count);
      std::iota(axes.begin(), axes.end(), first);
      return count == 0 ? "" : std::string(name) + " = [" + list(axes) + "], ";
    };
    return field(spanned, starts.rank() - 1, std::ssize(sizes) - collapsed) +
           field(dropped, 0, collapsed) + field(picked, 0, starts.dims.back()) +
           "index_vector_dim = " + list({starts.rank() - 1});
  }

  Dims result, dims, sizes;
  int64_t collapsed = 0;
  Tensor starts;

 private:
  // The array keeps its axes, so that a partitioner can keep them split.
  bool of_whole_array(const Tensor& array, const Window& window, const Tensors& indices) {
    const int64_t count = std::ssize(indices);
    Dims axes = moving_axes(window), batch = result;
    const Dims whole = pick(window.sizes, axes);
    const auto is_spanned = [&](int64_t axis) {
      return !axes.empty() && axes.back() == count + axis &&
             std::ranges::all_of(indices, [&](const Tensor& x) { return x.dims[axis] == 1; });
    };
    for (int64_t axis = std::ssize(batch); axis-- > 0 && (result[axis] == 1 || is_spanned(axis));) {
      if (result[axis] > 1) axes.pop_back();
      batch[axis] = 1;
    }
    if (axes.empty()) return false;
    dims = sizes = whole;
    collapsed = std::ssize(axes);
    std::fill_n(sizes.begin(), collapsed, 1);
    Tensors coordinates;
    Dims column = batch;
    column.push_back(1);
    for (int64_t axis : axes) {
      const Tensor x = axis < count ? clamped(indices[axis], window.sizes[axis], index_type(array))
                                    : iota(*array.writer, index_type(array), batch, axis - count);
      coordinates.push_back(reshape(expand(x, batch), column));
    }
    starts = concatenate(coordinates, std::ssize(batch));
    return true;
  }

  // Each slice is a run of neighbouring elements.
  void of_flat_array(const Tensor& array, const Window& window, const Tensors& indices) {
    Window rest{result,
                {window.strides.begin() + std::ssize(indices), window.strides.end()},
                window.offset,
                window.as_argument};
    dims = {array.count()}, sizes = {1};
    if (!result.empty() && rest.strides.back() == 1 &&
        std::ranges::all_of(indices, [](const Tensor& x) { return x.dims.back() == 1; })) {
      sizes = {std::exchange(rest.sizes.back(), 1)};
    }
    starts = positions(*array.writer, rest, index_type(array));
    for (size_t i = 0; i < indices.size(); ++i) {
      starts = starts +
               clamped(indices[i], window.sizes[i], starts.dtype) * starts.like(window.strides[i]);
    }
    starts = expand(starts, rest.sizes);
    if (sizes[0] == 1) rest.sizes.push_back(1);
    starts = reshape(starts, rest.sizes);
  }
};

}  // namespace

Dims permuted(const Dims& dims, const Dims& order) {
  return order.empty() ? dims : pick(dims, order);
}

Window permuted(const Window& window, const Dims& order) {
  return {permuted(window.sizes, order), permuted(window.strides, order), window.offset,
          window.as_argument};
}

Dims inverse(const Dims& order) { return places_in(order, sorted(order)); }

std::optional<Dims> memory_order(const Window& window) {
  if (without_repeats(window) != window.sizes) return std::nullopt;
  const Dims moving = moving_axes(window);
  Dims order;
  for (auto next = moving.begin(); int64_t size : window.sizes)
    order.push_back(size == 1 ? std::ssize(order) : *next++);
  return order;
}

std::optional<Window> through_transpose(const Window& window, const Dims& dims, const Dims& order) {
  const auto shape = [](const Dims& numbers) { return ir::Shape(numbers.begin(), numbers.end()); };
  const auto seen =
      ir::compose(ir::make_window(shape(window.sizes), shape(window.strides), window.offset),
                  ir::laid_out(shape(dims), {order.begin(), order.end()}));
  if (!seen) return std::nullopt;
  return Window{window.sizes, dims_of(seen->strides, {}), seen->offset.hint()};
}

Dims dims_behind(const Window& window, int64_t count) {
  Dims dims = Box::of(window, count).value_or(Box{.grid = {count}}).grid;
  std::erase(dims, 1);
  return dims;
}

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
  return transpose(reshape(value, pick(window.sizes, given)), places_in(given, axes));
}

Tensor write(const Tensor& target, const Window& window, const Tensor& value, ir::Combine combine) {
  const std::optional<Box> box = Box::of(window, target.count());
  // XLA's CPU plugin computes a slice's update as it writes it, and may read its own writes.
  const bool overlaps = value.count() < target.count() && target.writer->reads(value, target);
  if (!box || (overlaps && !box->is_fixed()) || without_repeats(window) != window.sizes)
    return scatter(target, window, {}, value, combine, {});
  const Tensor combined = combine == ir::Combine::Assign ? value
                                                         : pointwise(op_of(combine, value.dtype),
                                                                     {read(target, window), value});
  const Tensor patch =
      box->interleaved(target, window, reshape(in_memory_order(window, combined), box->sizes));
  const Tensor whole = reshape(target, box->grid);
  if (overlaps || box->spans == box->grid)
    return reshape(box->surrounded(whole, patch), target.dims);
  return reshape(target.writer->op("dynamic_update_slice", box->at_corner({whole, patch}, window),
                                   target.dtype, box->grid),
                 target.dims);
}

Tensor gather(const Tensor& source, const Window& window, const std::vector<Tensor>& indices) {
  const Slices slices(source, window, indices);
  const std::string numbers =
      slices.numbers("offset_dims", "collapsed_slice_dims", "start_index_map");
  return reshape(source.writer->op("gather", {reshape(source, slices.dims), slices.starts},
                                   source.dtype, slices.moved(),
                                   "dimension_numbers = #stablehlo.gather<" + numbers + ">, " +
                                       array("slice_sizes", slices.sizes)),
                 slices.result);
}

Tensor scatter(const Tensor& target, const Window& window, const std::vector<Tensor>& indices,
               const Tensor& value, ir::Combine combine, const Tensor& condition) {
  const Slices slices(target, window, indices);
  // What falls outside the array is dropped.
  const Tensor starts = condition
                            ? select(condition, slices.starts, slices.starts.like(target.count()))
                            : slices.starts;
  const std::string numbers =
      slices.numbers("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims");
  return reshape(
      target.writer->op("scatter",
                        {reshape(target, slices.dims), starts, reshape(value, slices.moved())},
                        target.dtype, slices.dims,
                        "scatter_dimension_numbers = #stablehlo.scatter<" + numbers + ">",
                        combiner(combine, target.dtype)),
      target.dims);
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
  if (ir::size_of(contents.dtype) == ir::size_of(dtype))
    return contents.writer->op("bitcast_convert", {contents}, dtype, contents.dims);
  const Tensor raw =
      bitcast(flatten(contents), DType::U8, in_bytes(contents.count(), contents.dtype));
  const Tensor padded =
      pad(slice(raw, {0}, {bytes}, {1}), {count * ir::size_of(dtype) - bytes}, {0});
  return bitcast(reshape(padded, in_bytes(count, dtype)), dtype, {count});
}

}  // namespace tarry::pjrt
