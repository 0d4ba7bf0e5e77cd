// How an array is split over a mesh of devices.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace tarry::ir {

struct Mesh {
  std::vector<int64_t> shape, devices;  // `devices` is in row-major order

  auto operator<=>(const Mesh&) const = default;
};

// Without a mesh, each device has all of the array, and nobody has asked for that.
struct Sharding {
  Mesh mesh = {};
  // For each axis of the array, the axes of the mesh that split it, outermost first.
  std::vector<std::vector<int64_t>> axes = {};

  explicit operator bool() const { return !mesh.devices.empty(); }
  auto operator<=>(const Sharding&) const = default;
};

}  // namespace tarry::ir
