// Writes shardings in the syntax of the plugin's partitioner.
#pragma once

#include "backends/pjrt/stablehlo/layout.h"
#include "backends/pjrt/stablehlo/target.h"

namespace tarry::pjrt {

class Annotator {
 public:
  explicit Annotator(const Target& target) : target_(target) {}

  // For an argument or a result. It is empty if the sharding is.
  std::string attribute(const Sharding& sharding);
  // Keeps the partitioner from splitting an argument or a result.
  std::string replicated(int64_t rank);
  Tensor constrain(const Tensor& x, const Sharding& sharding);
  // The meshes that it has met, and the ops that declare them in the module.
  const std::vector<ir::Mesh>& meshes() const { return meshes_; }
  std::string declarations() const;

 private:
  std::string spell(const Sharding& sharding);

  const Target& target_;
  std::vector<ir::Mesh> meshes_;
};

}  // namespace tarry::pjrt
