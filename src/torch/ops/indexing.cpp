// Ops that read at indices.
#include "torch/ops/indexing.h"

namespace tarry::ops {

AdvancedIndex::AdvancedIndex(const Args& list, const Shape& shape, const std::string& op) {
  require(list.count() <= std::ssize(shape));
  Axes others;
  Shape together;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    // A mask is declined here, before its shape can fail to broadcast with those of the indices.
    if (list.has(axis)) list.require_dtype(axis, list.dtype(axis) != DType::Bool);
    (list.has(axis) ? order_ : others).push_back(axis);
    if (list.has(axis)) together = broadcast_shapes(together, list.shape(axis));
  }
  require(!order_.empty(), "no axis has an index tensor");
  // Index tensors that are neighbours keep their place, and others go first.
  position_ = order_.back() - order_.front() + 1 == std::ssize(order_) ? order_.front() : 0;
  index_rank_ = static_cast<int>(together.size());
  for (int axis : others) selection.push_back(shape[axis]);
  selection.insert(selection.begin() + position_, together.begin(), together.end());
  for (int axis : order_) {
    require(shape[axis] != 0 || numel(together) == 0);
    const Value size = size_value(shape[axis]);
    Value index = list.indices(axis);
    if (numel(together) != 0) {
      index = checked(index, (index < -size) | (index >= size),
                      out_of_bounds(CheckInfo::Error::Index, axis, op), shape[axis]);
    }
    index = where(index < 0, index + size, index);
    for (int i = position_; i < std::ssize(others); ++i) index = unsqueeze(index, index.rank());
    indices.push_back(expand(index, selection));
  }
  order_.insert(order_.end(), others.begin(), others.end());
}

Value AdvancedIndex::arrange(X x) const {
  const int count = static_cast<int>(indices.size());
  Value arranged = permute(x, order_);
  for (int i = 0; i < index_rank_; ++i) arranged = unsqueeze(arranged, count + position_);
  return expand_after(arranged, count, selection);
}

namespace {

Results embedding(const Args& a) {
  const Value table = a.tensor(0);
  require(table.rank() == 2);
  const Value ids = in_range(
      a.indices(1), table.size(0),
      {CheckInfo::Error::Index, "index out of range in self: {} with size {} (in embedding)"});
  return gather(table, {unsqueeze(ids, ids.rank())});
}

Results index_select(const Args& a) {
  const Value x = at_least_1d(a.tensor(0)), index = at_least_1d(a.indices(2));
  const int axis = a.axis(1, x.rank());
  const bool scalar = a.shape(0).empty();
  require(index.rank() == 1 && (!scalar || index.size(0) == 1) &&
          (x.size(axis) != 0 || index.size(0) == 0));
  // Eager's kernel for the second axis raises another type.
  const Value valid = in_range(index, x.size(axis),
                               {axis == 1 ? CheckInfo::Error::Runtime : CheckInfo::Error::Index,
                                "index out of range in self: {} with size {} (in index_select)"});
  const Value picked = gather(indexed_along(x, axis), {along(valid, axis, x.rank())});
  return scalar ? squeeze(picked, 0) : picked;
}

Results gather_elements(const Args& a) {
  const Value x = at_least_1d(a.tensor(0));
  const int axis = a.axis(1, x.rank());
  if (numel(a.shape(2)) == 0) return full(a.shape(2), constant(0, x.dtype));
  const Value index = in_range(at_least_1d(a.indices(2)), x.size(axis),
                               out_of_bounds(CheckInfo::Error::Runtime, axis, "gather"));
  return reshape(gather(indexed_along(cut_to(x, index, axis), axis), {index}), a.shape(2));
}

Results index(const Args& a) {
  const AdvancedIndex index(a.list(1), a.shape(0), "index");
  return gather(index.arrange(a.tensor(0)), index.indices);
}

const Table kTable = {
    {"embedding", embedding},
    {"index_select", index_select},
    {"gather", gather_elements},
    {"index.Tensor", index, {.layout = Layout::AsComputed}},
};

}  // namespace
}  // namespace tarry::ops
