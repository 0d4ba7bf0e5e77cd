// Ops that move elements without computing on them.
#include "ir/library/sort.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

// Coordinates, colours and pairs are stacked along the last axis. Writing each column by itself
// would scatter it, where a choice between them is stored in whole vectors.
bool are_few_columns(const std::vector<Value>& pieces, int axis, int64_t most) {
  return axis > 0 && axis == pieces[0].rank() - 1 && pieces.size() > 1 &&
         std::ssize(pieces) <= most &&
         std::ranges::all_of(pieces, [](X piece) { return piece.size(-1) == 1; });
}

Value interleave(const std::vector<Value>& columns, DType dtype) {
  const Value column = iota({std::ssize(columns)}, 0);
  Value all = cast(columns[0], dtype);
  for (int i = 1; i < std::ssize(columns); ++i)
    all = where(column == i, cast(columns[i], dtype), all);
  return all;
}

Results cat(const Args& a) {
  const Args list = a.list(0);
  require(list.count() > 0);
  DType dtype = list.dtype(0);
  std::vector<Value> pieces;
  for (int i = 0; i < list.count(); ++i) {
    require(!list.shape(i).empty());
    dtype = promote(dtype, list.dtype(i));
    // An empty vector goes with any shape.
    if (list.shape(i) != Shape{0}) pieces.push_back(list.tensor(i));
  }
  if (pieces.empty()) return full({0}, constant(0, dtype));
  const int axis = a.axis(1, pieces[0].rank());
  Shape shape = pieces[0].shape();
  shape[axis] = 0;
  for (const Value& piece : pieces) {
    require(piece.rank() == pieces[0].rank());
    for (int i : axes_except(axis, piece.rank())) require(piece.size(i) == shape[i]);
    shape[axis] += piece.size(axis);
  }
  if (are_few_columns(pieces, axis, a.features().packed_columns)) return interleave(pieces, dtype);
  const Place result = a.result(shape, dtype);
  write_pieces(result, pieces, axis);
  return read(result);
}

Results flip(const Args& a) {
  Value x = a.tensor(0);
  if (a[1].items.empty()) return x;
  for (int axis : a.axes(1, x.rank())) {
    const Value from = size_value(x.size(axis) - 1) - iota(x.shape(), axis);
    x = gather(indexed_along(x, axis), {index_within(from, x.size(axis))});
  }
  return x;
}

Results roll(const Args& a) {
  const bool flat = a[2].items.empty();
  const Shape shifts = a.integers(1);
  require(shifts.size() == (flat ? 1 : a[2].items.size()));
  a.require(0, numel(a.shape(0)) != 0, "is empty");
  Value x = flat ? reshape(a.tensor(0), {numel(a.shape(0))}) : a.tensor(0);
  require(x.rank() > 0);
  for (int i = 0; i < std::ssize(shifts); ++i) {
    const int axis = flat ? 0 : a.list(2).axis(i, x.rank());
    const Int size = x.size(axis);
    const Int first = (size - shifts[i] % size) % size;
    const Value from = iota(x.shape(), axis, first);
    x = gather(indexed_along(x, axis),
               {index_within(where(from < size_value(size), from, from - size_value(size)), size)});
  }
  return reshape(x, a.shape(0));
}

template <bool kUpper>
Results triangle(const Args& a) {
  const Value x = a.tensor(0);
  require(x.rank() >= 2);
  const Value diagonal = iota(x.shape(), x.rank() - 1) - iota(x.shape(), x.rank() - 2),
              edge = size_value(a.integer(1));
  return where(kUpper ? diagonal >= edge : diagonal <= edge, x, 0);
}

// The other overloads and `argsort` call this one.
Results sort_along(const Args& a) {
  const Value x = a.tensor(0);
  const bool descending = a.flag(3);
  // Eager sorts a long vector of integers by radix, which is stable even if that is not asked for.
  const bool stable = (a.has(1) && a.flag(1)) ||
                      (x.rank() == 1 && is_integer(x.dtype) && !descending && x.size(0) >= 32768);
  const auto [values, indices] =
      sort(stable ? kStableSort : kUnstableSort, x, a.axis(2, x.rank()), descending);
  return {values, indices};
}

// Moves squares of `factor` by `factor` from the channels to the pixels, or back.
template <bool kToPixels>
Results shuffle_pixels(const Args& a) {
  const Value x = a.tensor(0);
  const Int factor = a.integer(1);
  require(x.rank() >= 3 && factor > 0 && factor <= 1 << 16 && numel(x.shape()) != 0);
  require(kToPixels ? x.size(-3) % (factor * factor) == 0
                    : x.size(-2) % factor == 0 && x.size(-1) % factor == 0);
  Shape shape = x.shape();
  Int &channels = shape.end()[-3], &height = shape.end()[-2], &width = shape.back();
  const Int batch = numel({shape.begin(), shape.end() - 3});
  Value squares;
  if (kToPixels) {
    channels = channels / (factor * factor);
    squares =
        permute(reshape(x, {batch, channels, factor, factor, height, width}), {0, 1, 4, 2, 5, 3});
    height *= factor, width *= factor;
  } else {
    height = height / factor, width = width / factor;
    squares =
        permute(reshape(x, {batch, channels, height, factor, width, factor}), {0, 1, 3, 5, 2, 4});
    channels *= factor * factor;
  }
  return reshape(squares, shape);
}

Results shuffle_channels(const Args& a) {
  const Value x = a.tensor(0);
  const Int groups = a.integer(1);
  require(x.rank() > 2 && numel(x.shape()) != 0 && groups > 0 && x.size(1) % groups == 0);
  Shape grouped = x.shape();
  grouped[1] = x.size(1) / groups;
  grouped.insert(grouped.begin() + 1, groups);
  return reshape(transpose(reshape(x, grouped), 1, 2), x.shape());
}

// The patches of images, as columns.
Results unfold(const Args& a) {
  Value x = a.tensor(0);
  const int first = x.rank() - 2;
  require((first == 1 || first == 2) && numel(x.shape()) != 0);
  a.require_dtype(0, is_float(x.dtype));
  for (int i = 1; i <= 4; ++i) require(a[i].items.size() == 2);
  const Shape taps = a.integers(1), dilation = a.integers(2), padding = a.integers(3),
              stride = a.integers(4);
  Shape patches = {taps[0], taps[1], 0, 0}, shape(x.shape().begin(), x.shape().end() - 2);
  std::vector<Value> positions;
  Value inside = constant(1, DType::Bool);
  for (int i = 0; i < 2; ++i) {
    const Int size = x.size(first + i), room = size + 2 * padding[i] - dilation[i] * (taps[i] - 1);
    require(taps[i] > 0 && dilation[i] > 0 && padding[i] >= 0 && stride[i] > 0 && room > 0);
    patches[2 + i] = (room - 1) / stride[i] + 1;
    Shape sizes(4, 1), steps(4, 0);
    sizes[i] = taps[i], sizes[2 + i] = patches[2 + i];
    steps[i] = dilation[i], steps[2 + i] = stride[i];
    Value at = element_numbers({});
    at.window = make_window(sizes, steps, 0 - padding[i]);
    positions.push_back(at);
    inside = inside & (at >= 0) & (at < size_value(size));
  }
  shape.back() *= numel(taps);
  shape.push_back(patches[2] * patches[3]);
  x = unsqueeze(unsqueeze(x, first), first);
  return reshape(where(inside, gather_last_axes(x, positions), 0), shape);
}

Results top_k(const Args& a) {
  const Value x = a.tensor(0);
  a.require_dtype(0, x.dtype != DType::Bool);
  a.require(0, x.rank() > 0 && numel(x.shape()) != 0, "is a scalar, or empty");
  const int axis = a.axis(2, x.rank()), last = x.rank() - 1;
  a.require(1, a.integer(1) > 0 && a.integer(1) <= x.size(axis), "is 0, or out of range");
  const auto results =
      library_op(kTopK, {move_axis(x, axis, last)}, TopKAttrs{a.integer(1), a.flag(3), a.flag(4)});
  return {move_axis(results[0], last, axis), move_axis(results[1], last, axis)};
}

const Table kTable = {
    {"cat", cat, {.layout = Layout::SharedFormat}},
    {"channel_shuffle", shuffle_channels, kMemoryFormat},
    {"im2col", unfold},
    {"flip", flip, {.layout = Layout::Elementwise}},
    {"pixel_shuffle", shuffle_pixels<true>, kMemoryFormat},
    {"pixel_unshuffle", shuffle_pixels<false>, kMemoryFormat},
    {"roll", roll, kMemoryFormat},
    {"sort.stable", sort_along, {.layout = Layout::Elementwise}},
    {"topk", top_k},
    {"triu", triangle<true>},
    {"tril", triangle<false>},
};

}  // namespace
}  // namespace tarry::ops
