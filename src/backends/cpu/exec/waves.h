// Gives each step as many threads as its work is worth, and gathers neighbouring steps that are
// independent and fit into the threads together. Such a *wave* runs side by side.
#pragma once

#include "backends/cpu/exec/step.h"

namespace tarry::cpu {

// For each step, the first of those before it that it may run beside, or itself.
std::vector<int> find_independent_steps(const Plan& plan);

struct Waves {
  struct Place {
    int threads;
    int wave_end;
    int64_t scratch;  // an offset
  };

  Waves(const Plan& plan, std::span<const int> independent, const int64_t* numbers, int threads);

  std::vector<Place> places;  // of each step
  int64_t scratch_bytes = 0;
  double work = 0, duration = 0;  // both as `Step::work` counts
};

}  // namespace tarry::cpu
