// The form in which a plugin holds a buffer: a row-major array, which may be split into shards.
#pragma once

#include "backends/pjrt/stablehlo/writer.h"
#include "ir/sharding.h"

namespace tarry::pjrt {

using ir::Sharding;

// Booleans cannot be reinterpreted, and a buffer may hold other things between them.
inline DType stored(DType dtype) { return dtype == DType::Bool ? DType::U8 : dtype; }

// How many parts each of `rank` axes is split into.
Dims tiles_of(const Sharding& sharding, int64_t rank);
// Which of those parts the device has.
Dims tile_on(const Sharding& sharding, int64_t rank, int64_t device);

struct Layout {
  // All shards have these dims. Where an axis does not divide evenly, the last ones are padded.
  Dims shard_dims() const;
  Dims padded_dims() const;
  auto operator<=>(const Layout&) const = default;

  DType dtype;
  Dims dims;
  Sharding sharding = {};
};

// Equal layouts get the same address, so that a launch can compare them quickly.
const Layout* intern(Layout layout);

// A sharding as XLA reports it: the devices, in a grid that has an axis for each of the array's,
// and maybe one more for the replicas. It is empty if the array is not split.
struct Tiling {
  Dims grid, devices;
};

// The same split, on one of these meshes if it can be.
Sharding sharding_for(const Tiling& tiling, int64_t rank, std::span<const ir::Mesh> meshes);

}  // namespace tarry::pjrt
