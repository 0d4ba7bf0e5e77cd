// Random generators. Each random op takes one stream of Philox counters when it is recorded, so
// its numbers depend neither on cuts nor on threads.
#pragma once

#include <ATen/core/Generator.h>

namespace tarry::aten {

struct RandomStream {
  int64_t key, counter;
};

const at::Generator& default_generator();
at::Generator new_generator();
RandomStream next_stream(const std::optional<at::Generator>& generator);

}  // namespace tarry::aten
