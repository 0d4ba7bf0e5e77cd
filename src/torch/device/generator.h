// Random generators. Each random op takes one stream of Philox counters when it is recorded, so
// its numbers depend neither on cuts nor on threads.
#pragma once

#include <ATen/core/Generator.h>

namespace tarry::aten {

// The state in which one op has found its generator.
struct Draw {
  // The Philox key, and the first counter.
  std::array<int64_t, 2> stream() const;

  at::Generator generator;
  uint64_t seed = 0, offset = 0;
};

const at::Generator& default_generator();
at::Generator new_generator();
// Advances the generator by `count` draws, and returns the first of them.
Draw next_draws(const std::optional<at::Generator>& generator, uint64_t count);

}  // namespace tarry::aten
