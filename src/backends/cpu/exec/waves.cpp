#include "backends/cpu/exec/waves.h"

#include <algorithm>

namespace tarry::cpu {

std::vector<int> find_independent_steps(const Plan& plan) {
  // These hold the index after that of a storage's last writer, and of its last reader or writer.
  std::vector<int> written(plan.storages.size()), used(plan.storages.size()), independent;
  for (int index = 0, fence = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = *plan.steps[index];
    // A check or a call may fail, which changes how the steps after it run.
    if (!step.is_kernel()) fence = index + 1;
    int first = std::min(fence, index);
    for (int storage : step.reads) first = std::max(first, written[storage]);
    for (int storage : step.writes) first = std::max(first, used[storage]);
    for (int storage : step.reads) used[storage] = index + 1;
    for (int storage : step.writes) used[storage] = written[storage] = index + 1;
    independent.push_back(first);
  }
  return independent;
}

Waves::Waves(const Plan& plan, std::span<const int> independent, const int64_t* numbers,
             int threads) {
  const int count = static_cast<int>(plan.steps.size());
  std::vector<int64_t> works;
  for (const auto& step : plan.steps) {
    works.push_back(step->work(numbers));
    places.push_back({threads_for(works.back(), kParallelWork, threads), 0, 0});
  }
  for (int begin = 0, end = 0; begin < count; begin = end) {
    int taken = 0;
    while (end < count && independent[end] <= begin && taken + places[end].threads <= threads)
      taken += places[end++].threads;
    // Steps that are each too small for a second thread do not pay for a fork and join together.
    if (taken == end - begin) end = begin + 1;
    int64_t scratch = 0;
    double longest = 0;
    for (int index = begin; index < end; ++index) {
      Place& place = places[index];
      place.wave_end = end, place.scratch = scratch;
      scratch += round_up(plan.steps[index]->scratch_bytes(numbers, place.threads), 64);
      const auto own = static_cast<double>(works[index] * plan.steps[index]->rounds(numbers));
      longest = std::max(longest, own / place.threads);
      work += own;
    }
    scratch_bytes = std::max(scratch_bytes, scratch);
    duration += longest;
  }
}

}  // namespace tarry::cpu
