#include "backends/cpu/exec/partials.h"

#include <algorithm>

#include "ir/element.h"

namespace tarry::cpu {
namespace {

template <typename Body>
void in_ranges(const View& result, int64_t copies, int threads, const Body& body) {
  const int64_t count = result.sizes[0];
  const int64_t tasks = threads_for(count * (copies + 1) / 2, 32768, threads);
  ir::with_element(result.dtype, [&](auto element) {
    parallel_for(tasks, threads,
                 [&](int64_t task, int) { body(element, share_of(count, tasks, task, 64)); });
  });
}

}  // namespace

void add_copies(float* sums, const float* first, int64_t copies, int64_t stride, int64_t size,
                int threads) {
  const int tasks = threads_for(copies * size, 32768, threads);
  parallel_for(tasks, threads, [&](int64_t task, int) {
    add_copies(sums, first, copies, stride, share_of(size, tasks, task, 16));
  });
}

void Partials::start(int threads) const {
  in_ranges(result, copies, threads, [&]<typename Element>(Element, Range range) {
    using Wide = typename Element::Wide;
    for (int64_t i = 0; i < copies; ++i) {
      std::fill_n(reinterpret_cast<Wide*>(copy(i)) + range.begin, range.size(),
                  ir::identity<Wide>(combine));
    }
  });
}

void Partials::fold(int threads) const {
  in_ranges(result, copies, threads, [&]<typename Element>(Element, Range range) {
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
