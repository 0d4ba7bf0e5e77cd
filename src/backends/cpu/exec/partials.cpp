#include "backends/cpu/exec/partials.h"

#include <algorithm>

#include "ir/element.h"

namespace tarry::cpu {
namespace {

template <typename Body>
void in_ranges(const View& result, int threads, const Body& body) {
  const int64_t count = result.sizes[0], tasks = count < 32768 ? 1 : threads;
  ir::with_element(result.dtype, [&](auto element) {
    parallel_for(tasks, threads,
                 [&](int64_t task, int) { body(element, share_of(count, tasks, task, 64)); });
  });
}

}  // namespace

void Partials::start(int threads) const {
  in_ranges(result, threads, [&]<typename Element>(Element, Range range) {
    using Wide = typename Element::Wide;
    for (int64_t i = 0; i < copies; ++i) {
      std::fill_n(reinterpret_cast<Wide*>(copy(i)) + range.begin, range.size(),
                  ir::identity<Wide>(combine));
    }
  });
}

void Partials::fold(int threads) const {
  in_ranges(result, threads, [&]<typename Element>(Element, Range range) {
    using Wide = typename Element::Wide;
    auto* total = reinterpret_cast<Wide*>(data);
    char* const out = result.data;
    for (int64_t other = 1; other < copies; ++other) {
      const auto* part = reinterpret_cast<const Wide*>(copy(other));
      for (int64_t i = range.begin; i < range.end; ++i)
        total[i] = ir::combined(combine, total[i], part[i]);
    }
    for (int64_t i = range.begin; i < range.end; ++i) Element::store(out, i, total[i]);
  });
}

}  // namespace tarry::cpu
