// Ops that write at indices. In place, their cost is that of the elements that they write.
#include "ir/library/scan.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

// Returns the result's memory, initialised with `self`.
Place copy_of_self(const Args& a) {
  const Place place = a.result(a.shape(0), a.dtype(0));
  write(place, a.tensor(0));
  return place;
}

// Eager combines the elements of half types in a float32 copy.
Place wide_copy_of_self(const Args& a) {
  if (!is_half(a.dtype(0))) return copy_of_self(a);
  const Place place = scratch(a.shape(0), DType::F32);
  write(place, a.tensor(0));
  return place;
}

// The arguments (self, dim, index, src or value) of an op that scatters single elements.
struct Elements {
  explicit Elements(const Args& a) : axis(a.axis(1, static_cast<int>(a.shape(0).size()))) {
    require(a.is_number(3) || a.dtype(3) == a.dtype(0));
    if (numel(a.shape(2)) == 0) return;
    index = in_range(at_least_1d(a.indices(2)), a.shape(0).empty() ? 1 : a.shape(0)[axis],
                     out_of_bounds(CheckInfo::Error::Runtime, axis, "scatter"));
    values = a.is_number(3) ? a.scalar(3, a.dtype(0)) : cut_to(at_least_1d(a.tensor(3)), index, -1);
  }

  void put(const Place& place, X what, Combine combine) const {
    const Place rows = indexed_along(cut_to(at_least_1d(place), index, axis), axis);
    scatter(expand_after(rows, 1, index.shape()), {index}, what, combine);
  }

  int axis;
  Value index, values;  // empty if there are no indices
};

Value scatter_elements(const Args& a, Combine combine) {
  const Elements elements(a);
  const Place result = combine == Combine::Assign ? copy_of_self(a) : wide_copy_of_self(a);
  if (elements.index) elements.put(result, elements.values, combine);
  return cast(read(result), a.dtype(0));
}

Results scatter_reduce(const Args& a) {
  const std::string& how = a.text(4);
  const DType dtype = a.dtype(0);
  require(how == "sum" || how == "prod" || how == "amax" || how == "amin" || how == "mean");
  a.require_dtype(0, how != "mean" || dtype != DType::Bool);
  const Combine combine = how == "prod"   ? Combine::Product
                          : how == "amax" ? Combine::Max
                          : how == "amin" ? Combine::Min
                                          : Combine::Sum;
  const Elements elements(a);
  if (!elements.index) return a.tensor(0);
  const Place result = wide_copy_of_self(a);
  if (!a.flag(5)) elements.put(result, identity_of(combine, dtype), Combine::Assign);
  elements.put(result, elements.values, combine);
  const Value total = cast(read(result), dtype);
  if (how != "mean") return total;
  const Place counts = scratch(a.shape(0), result.dtype);
  write(counts, constant(a.flag(5) ? 1 : 0, dtype));
  elements.put(counts, constant(1, dtype), Combine::Sum);
  const Value counted = cast(finished(counts), dtype), count = where(counted == 0, 1, counted);
  return is_float(dtype) ? total / count : total / count - cast(total % count < 0, dtype);
}

Results masked_scatter(const Args& a) {
  require(a.dtype(1) == DType::Bool && a.dtype(2) == a.dtype(0));
  const Shape flat = {numel(a.shape(0))};
  const Int supply = numel(a.shape(2));
  const Value mask = expand(a.tensor(1), a.shape(0));
  const Value used = scan(Combine::Sum, cast(reshape(mask, flat), DType::I64), 0);
  const Value index = checked(used, used > size_value(supply),
                              {CheckInfo::Error::Runtime,
                               "Number of elements of source < number of ones in mask: {} ones, "
                               "{} elements (in masked_scatter)"},
                              supply);
  if (supply == 0) return where(reshape(index, a.shape(0)) == 0, a.tensor(0), 0);
  return where(mask, gather(reshape(a.tensor(2), {supply}), {reshape(index, a.shape(0)) - 1}),
               a.tensor(0));
}

// Adds up the patches of [batch,] channel * kernel, position.
Results col2im(const Args& a) {
  require((is_float(a.dtype(0)) || a.dtype(0) == DType::Bool) &&
          (a.shape(0).size() == 2 || a.shape(0).size() == 3));
  for (int i = 1; i <= 5; ++i) require(a[i].items.size() == 2);
  const Value x = a.shape(0).size() == 2 ? unsqueeze(a.tensor(0), 0) : a.tensor(0);
  const Shape size = a.integers(1), kernel = a.integers(2), dilation = a.integers(3),
              padding = a.integers(4), stride = a.integers(5);
  Shape padded = {x.size(0), 0}, patches = {x.size(0), 0, kernel[0], kernel[1]};
  for (int i : {0, 1}) {
    padded.push_back(size[i] + 2 * padding[i]);
    const Int room = padded.back() - dilation[i] * (kernel[i] - 1) - 1;
    require(size[i] > 0 && kernel[i] > 0 && dilation[i] > 0 && padding[i] >= 0 && stride[i] > 0 &&
            room >= 0);
    patches.push_back(room / stride[i] + 1);
  }
  padded[1] = patches[1] = x.size(1) / numel(kernel);
  require(x.size(1) != 0 && x.size(1) % numel(kernel) == 0 && x.size(2) == patches[4] * patches[5]);
  const Place image = scratch(padded, x.dtype);
  write(image, constant(0, x.dtype));
  Place pixels = permute(image, {2, 3, 0, 1});
  while (pixels.rank() < 8) pixels = unsqueeze(pixels, pixels.rank());
  const auto position = [&](int i) {
    return iota(patches, 2 + i, 0, dilation[i]) + iota(patches, 4 + i, 0, stride[i]);
  };
  scatter(expand_after(pixels, 2, patches), {position(0), position(1)}, reshape(x, patches),
          Combine::Sum);
  const Value result =
      slice(slice(finished(image), 2, padding[0], size[0]), 3, padding[1], size[1]);
  return a.shape(0).size() == 2 ? squeeze(result, 0) : result;
}

// (self, dim, index, ...), with one index for each slice of `values` along that axis.
Value scatter_slices(const Args& a, const Place& result, Value values, Combine combine, bool wraps,
                     const std::string& op, CheckInfo::Error error = CheckInfo::Error::Index) {
  const Place place = at_least_1d(result);
  const int axis = a.axis(1, place.rank());
  Value index = at_least_1d(a.indices(2));
  Shape shape = place.shape();
  shape[axis] = index.size(0);
  require(index.rank() == 1);
  require(wraps || (values.rank() == result.rank() && at_least_1d(values).shape() == shape),
          "the source does not have one slice for each index");
  if (wraps)
    index = where((index < 0) & (index >= size_value(0 - place.size(axis))),
                  index + size_value(place.size(axis)), index);
  index = in_range(index, place.size(axis), out_of_bounds(error, axis, op));
  scatter(expand_after(indexed_along(place, axis), 1, shape), {along(index, axis, place.rank())},
          values, combine);
  return read(result);
}

Results index_add(const Args& a) {
  require(a.dtype(3) == a.dtype(0));
  // Eager hands some cases to scatter_add, which has another error and sums half types in float32.
  const int rank = static_cast<int>(a.shape(0).size());
  const bool scatters =
      rank > 1 && a.axis(1, rank) % (rank - 1) == 0 && a.dtype(2) == DType::I64 && a.equals(4, 1);
  const DType dtype = a.dtype(0);
  return cast(scatter_slices(a, scatters ? wide_copy_of_self(a) : copy_of_self(a),
                             cast(widen(a.tensor(3)) * widen(a.scalar(4, dtype)), dtype),
                             Combine::Sum, false, "index_add",
                             scatters ? CheckInfo::Error::Runtime : CheckInfo::Error::Index),
              dtype);
}

Results index_copy(const Args& a) {
  require(a.dtype(3) == a.dtype(0) && a.dtype(2) == DType::I64);
  return scatter_slices(a, copy_of_self(a), a.tensor(3), Combine::Assign, false, "index_copy");
}

Results index_fill(const Args& a) {
  require(a.dtype(2) == DType::I64);
  return scatter_slices(a, copy_of_self(a), a.scalar(3, a.dtype(0)), Combine::Assign, true,
                        "index_fill");
}

// `x[mask] = scalar`, with one mask among full slices, needs no positions.
Value put_under_mask(const Args& a) {
  const Args list = a.list(1);
  const int first = list.count() - 1;
  for (int i = 0; i < first; ++i) a.require(1, !list.has(i), "mixes a mask with other indices");
  a.require(2, a.shape(2).size() <= 1 && numel(a.shape(2)) == 1,
            "is not a scalar, and the index is a mask");
  const Value x = a.tensor(0), value = reshape(a.tensor(2), {});
  Value mask = list.tensor(first);
  require(first + mask.rank() <= x.rank());
  for (int i = 0; i < mask.rank(); ++i) require(mask.size(i) == x.size(first + i));
  while (first + mask.rank() < x.rank()) mask = unsqueeze(mask, mask.rank());
  return where(mask, a.flag(3) ? x + value : value, x);
}

Results index_put(const Args& a) {
  const Args list = a.list(1);
  a.require_dtype(2, a.dtype(2) == a.dtype(0));
  require(list.count() > 0);
  if (list[list.count() - 1].dtype == DType::Bool) return put_under_mask(a);
  const AdvancedIndex index(list, a.shape(0), "index_put");
  const Place result = copy_of_self(a);
  scatter(index.arrange(result), index.indices, a.tensor(2),
          a.flag(3) ? Combine::Sum : Combine::Assign);
  return read(result);
}

Results embedding_backward(const Args& a) {
  a.require(4, !a.flag(4), "is true");
  require(a.shape(0).size() == a.shape(1).size() + 1 && a.integer(2) >= 0);
  const Int count = numel(a.shape(1)), width = a.shape(0).back();
  const Value grad = reshape(a.floats(0), {count, width});
  const Value ids =
      reshape(in_range(a.indices(1), a.integer(2),
                       out_of_bounds(CheckInfo::Error::Index, 0, "embedding's gradient")),
              {count, 1});
  const Place table = a.result({a.integer(2), width}, grad.dtype);
  write(table, constant(0, grad.dtype));
  scatter(expand_after(table, 1, grad.shape()), {ids},
          where(ids == size_value(a.integer(3)), 0, grad), Combine::Sum);
  return read(table);
}

// The CPU refuses integers, but Hugging Face's mixtures of experts give them to any other device.
Results histogram(const Args& a) {
  const DType dtype = a.dtype(0), wide = is_float(dtype) ? dtype : DType::I64;
  const Int bins = a.integer(1);
  const double span = a[3].sample() - a[2].sample();
  a.require_dtype(0, dtype != DType::Bool && !is_half(dtype));
  require(bins > 0 && span >= 0);
  require(span < 1e30 && (span > 0 || is_integer(dtype)),
          "the range is too wide, or depends on the values");
  const Value x = reshape(cast(a.tensor(0), wide), {numel(a.shape(0))}),
              last = size_value(bins - 1);
  Value low = a.scalar(2, wide), high = a.scalar(3, wide);
  // Without a range, it is that of the elements.
  if (const Value none = low == high; is_integer(dtype)) {
    low = where(none, amin(x, {0}), low);
    high = where(none, amax(x, {0}), high);
  }
  const Value bin = where(low == high, size_value(bins / 2),
                          cast((x - low) * size_value(bins, wide) / (high - low), DType::I64));
  const Place counts = scratch({bins}, DType::I64);
  write(counts, integer_constant(0));
  scatter(expand_after(counts, 1, x.shape()), {minimum(bin, last)},
          cast((x >= low) & (x <= high), DType::I64), Combine::Sum);
  return cast(finished(counts), dtype);
}

const Table kTable = {
    {"histc", histogram, kWatching},
    {"scatter.src scatter.value",
     [](const Args& a) { return scatter_elements(a, Combine::Assign); }},
    {"scatter_add", [](const Args& a) { return scatter_elements(a, Combine::Sum); }},
    {"scatter_reduce.two", scatter_reduce},
    {"masked_scatter_", masked_scatter},
    {"col2im", col2im},
    {"index_add", index_add, kWatching},
    {"index_copy", index_copy},
    {"index_fill_.int_Scalar index_fill_.int_Tensor", index_fill},
    {"_index_put_impl_", index_put},
    {"embedding_dense_backward", embedding_backward},
};

}  // namespace
}  // namespace tarry::ops
