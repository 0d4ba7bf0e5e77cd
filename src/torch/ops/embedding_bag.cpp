// Sums, means and maxima of runs of a table's rows.
#include "ir/library/bag_sum.h"
#include "ir/library/scan.h"
#include "torch/ops/indexing.h"

namespace tarry::ops {
namespace {

enum Mode : uint8_t { kSum, kMean, kMax };

// Combines the rows of `values` into the rows that `bags` name.
Value per_bag(Combine combine, X values, X bags, Int count) {
  const Place place = scratch({count, values.size(1)}, values.dtype);
  write(place, identity_of(combine, values.dtype));
  scatter(expand_after(place, 1, values.shape()), {bags}, values, combine);
  return finished(place);
}

// Returns the bag of each of `count` ids, which is the count of offsets at or before it, less one.
Value bag_numbers(X offsets, Int count) {
  const Value starts = unsqueeze(offsets, 1);
  const Value begun =
      per_bag(Combine::Sum, full(starts.shape(), integer_constant(1)), starts, count + 1);
  return scan(Combine::Sum, slice(begun, 0, 0, count), 0) - 1;
}

Value lengths_of(X starts, X end) {
  const Value next = iota(starts.shape(), 0, 1);
  return where(next < size_value(starts.size(0)), gather(starts, {next}), end) - starts;
}

Results embedding_bag(const Args& a) {
  const Value table = a.floats(0);
  const int64_t mode = a.integer(4).fixed();
  require(table.rank() == 2 && a.shape(2).size() == 1 && mode >= kSum && mode <= kMax);
  a.require(1, a.shape(1).size() == 1, "is not 1-D");
  a.require(2, a.dtype(1) == a.dtype(2), "differs in dtype from the indices");
  const Int count = a.shape(1)[0], bag_count = a.shape(2)[0] - (a.flag(7) ? 1 : 0);
  a.require(2, bag_count > 0, "starts no bag");
  require(!a.has(6) || (mode == kSum && a.shape(6) == a.shape(1)));
  const Value given = a.indices(2), end = size_value(count);
  const Value offsets = checked(
      given, (given < 0) | (given > end) | ((iota(given.shape(), 0) == 0) & (given != 0)),
      {CheckInfo::Error::Runtime,
       "offsets must start at 0 and not exceed the input's length, but {} is among them, and the "
       "length is {} (in embedding_bag)"},
      count);
  const Value ids =
      unsqueeze(in_range(a.indices(1), table.size(0),
                         out_of_bounds(CheckInfo::Error::Runtime, 0, "embedding_bag")),
                1);
  const Value starts = slice(offsets, 0, 0, bag_count), bags = bag_numbers(starts, count),
              counted = ids != size_value(a.integer(8));
  const bool counts_all = a.integer(8) < 0;
  const Value sizes = counts_all
                          ? unsqueeze(lengths_of(starts, end), 1)
                          : per_bag(Combine::Sum, cast(counted, DType::I64), bags, bag_count);
  Value rows = widen(gather(table, {ids})), result, chosen = squeeze(sizes, 1);
  if (a.has(6)) rows = rows * unsqueeze(widen(a.floats(6, table.dtype)), 1);
  if (mode == kMax) {
    result = per_bag(Combine::Max, where(counted, rows, identity_of(Combine::Max, rows.dtype)),
                     bags, bag_count);
    const Value wins = counted & ((rows == gather(result, {bags})) | isnan(rows));
    const Value first =
        per_bag(Combine::Min, where(wins, iota(ids.shape(), 0), end), bags, bag_count);
    chosen = count == 0 ? full(first.shape(), integer_constant(0))
                        : where(sizes > 0, gather(squeeze(ids, 1), {first}), 0);
    result = where(sizes > 0, result, 0);
  } else {
    if (counts_all && table.dtype == DType::F32 && count != 0 && numel(table.shape()) != 0 &&
        a.features().supports(kBagSum)) {
      std::vector<Value> inputs = {table, squeeze(ids, 1), starts};
      if (a.has(6)) inputs.push_back(a.tensor(6));
      result = library_op(kBagSum, std::move(inputs))[0];
    } else {
      result = per_bag(Combine::Sum, where(counted, rows, 0), bags, bag_count);
    }
    if (mode == kMean)
      result = widen(cast(result, table.dtype)) / cast(maximum(sizes, 1), result.dtype);
  }
  return {cast(result, table.dtype), cast(squeeze(bags, 1), a.dtype(1)),
          cast(squeeze(sizes, 1), a.dtype(1)), cast(chosen, a.dtype(1))};
}

const Table kTable = {{"_embedding_bag _embedding_bag_forward_only", embedding_bag}};

}  // namespace
}  // namespace tarry::ops
