// Random programs over buffers that they read and write through shifted and permuted windows.
#pragma once

#include "support.h"

namespace tarry::test {

struct RandomGraph {
  enum class Writes : uint8_t { Forwarded, Stored };

  // The seed alone decides the structure. There are three `sizes`, each at least 2.
  RandomGraph(uint64_t seed, const ir::Shape& sizes, Writes writes = Writes::Forwarded);

  ir::Graph graph, with_dead_nodes;
  std::vector<ir::DType> dtypes;
  Buffers buffers;
  Words scalars;
};

}  // namespace tarry::test
