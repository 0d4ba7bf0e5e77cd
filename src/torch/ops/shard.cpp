// A hint of how to split a value that has not been computed yet.
#include "ir/library/shard.h"

#include "torch/ops/elementwise.h"

namespace tarry::ops {
namespace {

std::vector<int64_t> fixed(const Shape& numbers) {
  std::vector<int64_t> values;
  for (Int number : numbers) values.push_back(number.fixed());
  return values;
}

// The arguments are (self, the mesh's shape, its devices, the mesh's axes for each axis of self).
Results shard(const Args& a) {
  const Value x = a.tensor(0);
  if (!a.features().supports(kShard)) return x;
  Sharding sharding{{fixed(a.integers(1)), fixed(a.integers(2))}};
  const Args lists = a.list(3);
  for (int i = 0; i < lists.count(); ++i) sharding.axes.push_back(fixed(lists.integers(i)));
  require(lists.count() == x.rank());
  return library_op(kShard, {x}, ShardAttrs{std::move(sharding)})[0];
}

const Table kTable = {{"tarry::shard_", shard, {.in_step = true}}};

}  // namespace
}  // namespace tarry::ops
