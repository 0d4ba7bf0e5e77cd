#include "torch/device/capture.h"

#include <algorithm>

namespace tarry::aten {

void Capture::note(const Draw& draw) {
  if (Capture* capture = current()) capture->note(draw, capture->trace().scalars.size() - 2);
}

void Capture::note(const Draw& draw, size_t scalar) {
  auto use = std::ranges::find(uses_, draw.generator, [](Use& x) { return x.first.generator; });
  if (use == uses_.end()) use = uses_.insert(use, {draw});
  if (use->first.seed != draw.seed) fault_ = "a generator was given a new seed between two ops";
  sites_.push_back(
      {scalar, static_cast<size_t>(use - uses_.begin()), draw.offset - use->first.offset});
}

void Capture::end() {
  const bool rewinds = diverts();
  runtime::Capture::end();
  for (auto& [first, count] : uses_) {
    const Draw next = next_draws(first.generator, 0);
    count = next.offset - first.offset;
    if (next.seed != first.seed) fault_ = "a generator was given a new seed after a random op";
    if (rewinds && next.seed == first.seed) next_draws(first.generator, -count);
  }
}

Capture::Created Capture::replay(std::span<runtime::Buffer* const> arguments) const {
  if (sites_.empty() || !fault_.empty())
    return runtime::Capture::replay(arguments, trace().scalars);
  std::vector<Draw> firsts;
  for (const Use& use : uses_) firsts.push_back(next_draws(use.first.generator, use.count));
  Words scalars = trace().scalars;
  Capture* const outer = current();
  for (const auto [scalar, use, distance] : sites_) {
    Draw draw = firsts[use];
    draw.offset += distance;
    std::ranges::copy(draw.stream(), &scalars[scalar]);
    if (outer != nullptr) outer->note(draw, outer->trace().scalars.size() + scalar);
  }
  return runtime::Capture::replay(arguments, scalars);
}

}  // namespace tarry::aten
