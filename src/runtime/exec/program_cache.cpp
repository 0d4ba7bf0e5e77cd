#include "runtime/exec/program_cache.h"

#include <malloc.h>

#include <algorithm>

#include "ir/error.h"
#include "runtime/exec/device.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

constexpr size_t kMostVariants = 64;

int64_t cost_of(const Trace& trace) { return std::ssize(trace.records) + 4; }

// Small bindings are charged extra: they are quick to rebuild, and thousands of them would fragment
// the heaps of the threads that made them.
int64_t cost_of_binding(const Trace& trace) { return std::max<int64_t>(cost_of(trace), 256); }

}  // namespace

BoundProgram ProgramCache::prepare(const Trace& trace, std::vector<int>& splits) {
  trace.describe_exactly(key_);
  if (const Entry* known = bindings_.find(key_)) {
    splits = known->splits;
    if (auto program = known->program.lock(); program || !splits.empty())
      return {std::move(program), known->binding, trace.threads};
  }
  const Words key = key_;  // other launches reuse `key_` while this one compiles
  trim_heap_after(cost_of_binding(trace));
  BoundProgram bound = bind_or_compile(trace, splits);
  bindings_.insert(key, {bound.program, bound.binding, splits}, cost_of_binding(trace),
                   settings().max_cached_ops.number());
  return bound;
}

BoundProgram ProgramCache::bind_or_compile(const Trace& trace, std::vector<int>& splits) {
  Words structure, numbers;
  {
    const Stopwatch watch(stats().bind_seconds);
    const Timed timed(Activity::Bind);
    trace.describe(structure, numbers);
  }
  std::shared_ptr<const Program> program;
  do {
    Variants* variants = programs_.find(structure);
    for (size_t i = 0; variants != nullptr && i < variants->size(); ++i) {
      auto bound = runtime::bind((*variants)[i], numbers, trace.threads);
      if (!bound) continue;
      std::rotate(variants->begin(), variants->begin() + i, variants->begin() + i + 1);
      return *std::move(bound);
    }
    if (splits = repeats_.splits_for(trace); !splits.empty()) return {};
  } while (!Executor::compile_off_stream([&] { program = compile(trace, device_, splits); }));
  if (!program) return {};
  auto bound = runtime::bind(program, numbers, trace.threads);
  if (!bound) ir::fail("a program fails its own guards");
  insert(structure, std::move(program), cost_of(trace));
  return *std::move(bound);
}

void ProgramCache::insert(const Words& structure, std::shared_ptr<const Program> program,
                          int64_t cost) {
  const int64_t budget = settings().max_cached_ops.number();
  const size_t most = std::clamp<size_t>(budget / cost, 1, kMostVariants);
  Variants variants = {std::move(program)};
  if (const Variants* older = programs_.find(structure))
    std::copy_n(older->begin(), std::min(older->size(), most - 1), std::back_inserter(variants));
  cost *= std::ssize(variants);
  programs_.insert(structure, std::move(variants), cost, budget);
}

// Cache evictions leave free gaps throughout the heap. Without `malloc_trim`, glibc returns only
// the free memory at the top of the heap to the system.
void ProgramCache::trim_heap_after(int64_t cost) {
  constexpr int64_t kCostBetweenTrims = 1 << 15;
  if ((cost_since_trim_ += cost) < kCostBetweenTrims) return;
  cost_since_trim_ = 0;
  malloc_trim(0);
}

}  // namespace tarry::runtime
