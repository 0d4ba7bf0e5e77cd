#include "backends/pjrt/stablehlo/annotator.h"

#include <algorithm>

namespace tarry::pjrt {
namespace {

std::string axis_name(size_t axis) { return "\"a" + std::to_string(axis) + "\""; }

std::string for_shardy(const Sharding& sharding, const std::string& mesh) {
  std::string splits;
  for (const Dims& axes : sharding.axes) {
    std::string names;
    for (int64_t axis : axes) append(names, axis_name(axis));
    append(splits, "{" + names + "}");
  }
  return "#sdy.sharding<@" + mesh + ", [" + splits + "]>";
}

// GSPMD lists the devices tile by tile.
std::string for_gspmd(const Sharding& sharding) {
  const int64_t rank = std::ssize(sharding.axes);
  Dims grid = tiles_of(sharding, rank), devices = sharding.mesh.devices;
  if (count_of(grid) == 1) return "\"{replicated}\"";
  std::ranges::stable_sort(devices, {}, [&](int64_t i) { return tile_on(sharding, rank, i); });
  const int64_t replicas = std::ssize(devices) / count_of(grid);
  if (replicas > 1) grid.push_back(replicas);
  return "\"{devices=[" + list(grid) + "]" + list(devices) +
         (replicas > 1 ? " last_tile_dim_replicate" : "") + "}\"";
}

}  // namespace

std::string Annotator::spell(const Sharding& sharding) {
  const size_t mesh = std::ranges::find(meshes_, sharding.mesh) - meshes_.begin();
  if (mesh == meshes_.size()) meshes_.push_back(sharding.mesh);
  return target_.has_shardy ? for_shardy(sharding, "mesh" + std::to_string(mesh))
                            : for_gspmd(sharding);
}

std::string Annotator::attribute(const Sharding& sharding) {
  if (!sharding) return "";
  return (target_.has_shardy ? "sdy.sharding = " : "mhlo.sharding = ") + spell(sharding);
}

std::string Annotator::replicated(int64_t rank) {
  if (target_.partitions == 1 || !target_.has_shardy) return "";
  return "sdy.sharding = " + for_shardy({{}, std::vector<Dims>(rank)}, "whole");
}

Tensor Annotator::constrain(const Tensor& x, const Sharding& sharding) {
  if (target_.partitions == 1) return x;
  if (target_.has_shardy) {
    return x.writer->op("sdy.sharding_constraint", {x}, x.dtype, x.dims,
                        "sharding = " + spell(sharding));
  }
  return x.writer->op("custom_call", {x}, x.dtype, x.dims,
                      "call_target_name = \"Sharding\", " + attribute(sharding));
}

std::string Annotator::declarations() const {
  if (target_.partitions == 1 || !target_.has_shardy) return "";
  std::string text = "  sdy.mesh @whole = <[]>\n";
  for (size_t i = 0; i < meshes_.size(); ++i) {
    const auto& [shape, devices] = meshes_[i];
    std::string axes;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      append(axes, axis_name(axis) + "=" + list({shape[axis]}));
    const std::string order =
        std::ranges::is_sorted(devices) ? "" : ", device_ids=[" + list(devices) + "]";
    text += "  sdy.mesh @mesh" + std::to_string(i) + " = <[" + axes + "]" + order + ">\n";
  }
  return text;
}

}  // namespace tarry::pjrt
