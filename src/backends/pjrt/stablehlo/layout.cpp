#include "backends/pjrt/stablehlo/layout.h"

#include <algorithm>
#include <set>

#include "support/locks.h"

namespace tarry::pjrt {
namespace {

// Each axis of the mesh splits that axis of the array along which a step on it moves.
Sharding guess_on(const ir::Mesh& mesh, const Sharding& given, int64_t rank) {
  std::vector<std::vector<std::pair<int64_t, int64_t>>> steps(rank);
  int64_t stride = std::ssize(mesh.devices);
  for (int64_t axis = 0; axis < std::ssize(mesh.shape); ++axis) {
    stride /= mesh.shape[axis];
    if (mesh.shape[axis] == 1) continue;
    const Dims tile = tile_on(given, rank, mesh.devices[stride]);
    const auto moved = std::ranges::max_element(tile);
    if (*moved > 0) steps[moved - tile.begin()].emplace_back(*moved, axis);
  }
  Sharding guess{mesh, std::vector<Dims>(rank)};
  for (int64_t i = 0; i < rank; ++i) {
    std::ranges::sort(steps[i], std::greater());
    for (const auto& step : steps[i]) guess.axes[i].push_back(step.second);
  }
  return guess;
}

}  // namespace

Dims tiles_of(const Sharding& sharding, int64_t rank) {
  Dims tiles(rank, 1);
  for (size_t i = 0; i < sharding.axes.size(); ++i) {
    for (int64_t axis : sharding.axes[i]) tiles[i] *= sharding.mesh.shape[axis];
  }
  return tiles;
}

Dims tile_on(const Sharding& sharding, int64_t rank, int64_t device) {
  const auto& [shape, devices] = sharding.mesh;
  Dims place(shape.size()), tile(rank);
  int64_t position = std::ranges::find(devices, device) - devices.begin();
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    place[axis] = position % shape[axis];
  for (size_t i = 0; i < sharding.axes.size(); ++i) {
    for (int64_t axis : sharding.axes[i]) tile[i] = tile[i] * shape[axis] + place[axis];
  }
  return tile;
}

Dims Layout::shard_dims() const {
  Dims result = tiles_of(sharding, std::ssize(dims));
  for (size_t i = 0; i < dims.size(); ++i) result[i] = (dims[i] + result[i] - 1) / result[i];
  return result;
}

Dims Layout::padded_dims() const {
  Dims result = tiles_of(sharding, std::ssize(dims));
  std::ranges::transform(result, shard_dims(), result.begin(), std::multiplies());
  return result;
}

const Layout* intern(Layout layout) {
  static auto* const all = new std::set<Layout>();
  const std::lock_guard lock(mutex_of(Rank::PluginLayouts));
  return &*all->insert(std::move(layout)).first;
}

Sharding sharding_for(const Tiling& tiling, int64_t rank, std::span<const ir::Mesh> meshes) {
  if (tiling.devices.empty() || rank == 0) return {};
  Sharding given{{tiling.grid, tiling.devices}, std::vector<Dims>(rank)};
  for (int64_t i = 0; i < rank; ++i) {
    if (tiling.grid.at(i) > 1) given.axes[i] = {i};
  }
  for (const ir::Mesh& mesh : meshes) {
    Sharding guess = guess_on(mesh, given, rank);
    const auto agrees = [&](int64_t device) {
      return tile_on(guess, rank, device) == tile_on(given, rank, device);
    };
    if (std::ranges::all_of(mesh.devices, agrees)) return guess;
  }
  return given;
}

}  // namespace tarry::pjrt
