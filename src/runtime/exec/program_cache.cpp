#include "runtime/exec/program_cache.h"

#include <malloc.h>

#include <algorithm>
#include <iostream>

#include "diagnostics/notes.h"
#include "diagnostics/progress.h"
#include "ir/error.h"
#include "runtime/exec/conditions.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::runtime {
namespace {

constexpr size_t kMostVariants = 64;

int64_t cost_of(const Trace& trace) { return std::ssize(trace.records) + 4; }

// A short program is quick to bind again, and thousands of its bindings would fragment the heaps of
// the threads that made them.
int64_t cost_of_binding(const Trace& trace) { return std::max<int64_t>(cost_of(trace), 256); }

// As the caches turn over, they leave gaps all through the heap. The C library gives back only what
// is free at its end, unless it is asked.
void trim_heap_now_and_then(int64_t cost) {
  constexpr int64_t kCostBetweenTrims = 1 << 15;
  static int64_t since_trim = 0;
  if ((since_trim += cost) < kCostBetweenTrims) return;
  since_trim = 0;
  malloc_trim(0);
}

}  // namespace

BoundProgram ProgramCache::prepare(const Trace& trace) {
  trace.describe_exactly(key_);
  key_.push_back(trace.threads);
  if (const Remembered* known = bindings_.find(key_)) {
    if (auto program = known->program.lock()) return {std::move(program), known->binding};
    if (!known->splits.empty()) return {nullptr, nullptr, known->splits};
  }
  trim_heap_now_and_then(cost_of_binding(trace));
  std::shared_ptr<const Program> program;
  {
    const Stopwatch watch(stats().bind_seconds);
    const Timed timed(Activity::Bind);
    trace.describe(structure_, numbers_);
    program = find_variant();
  }
  const int64_t budget = settings().max_cached_ops.number();
  if (!program) {
    if (std::vector<int> splits = Conditions(trace).splits; !splits.empty()) {
      bindings_.insert(key_, {{}, nullptr, splits}, cost_of_binding(trace), budget);
      return {nullptr, nullptr, std::move(splits)};
    }
    program = compile(trace);
  }
  const Stopwatch watch(stats().bind_seconds);
  const Timed timed(Activity::Bind);
  std::shared_ptr<const Binding> binding = program->executable->bind(replayed_, trace.threads);
  ++stats().programs_bound;
  bindings_.insert(key_, {program, binding}, cost_of_binding(trace), budget);
  return {std::move(program), std::move(binding)};
}

std::shared_ptr<const Program> ProgramCache::find_variant() {
  Variants* variants = programs_.find(structure_);
  if (variants == nullptr) return nullptr;
  const auto fitting = std::ranges::find_if(
      *variants, [&](const auto& program) { return program->tape.replay(numbers_, replayed_); });
  if (fitting == variants->end()) return nullptr;
  std::rotate(variants->begin(), fitting, fitting + 1);
  return variants->front();
}

std::shared_ptr<const Program> ProgramCache::compile(const Trace& trace) {
  const Stopwatch watch(stats().compile_seconds);
  const int64_t start = now();
  auto program = std::make_shared<Program>();
  program->number = ++compiled_;
  program->outline = TraceFingerprint(trace);
  {
    const Progress progress(trace.records.size());
    const ir::Tape::Recording recording(program->tape);
    ir::Graph graph = trace.lower(program->tape, numbers_);
    if (dumps(kDumpGraph)) std::cerr << ir::to_string(graph);
    program->executable = backend_.compile(graph, trace.threads);
  }
  ir::ensure(program->tape.replay(numbers_, replayed_), "a program fails its own guards");
  ++stats().programs_compiled;
  note_compile(trace, program->number, {start, now()},
               [&] { return compare_with_nearest(program->outline); });

  const int64_t budget = settings().max_cached_ops.number();
  const size_t most = std::clamp<size_t>(budget / cost_of(trace), 1, kMostVariants);
  Variants variants = {program};
  if (const Variants* older = programs_.find(structure_)) {
    std::copy_n(older->begin(), std::min(older->size(), most - 1), std::back_inserter(variants));
  }
  const int64_t cost = cost_of(trace) * std::ssize(variants);
  programs_.insert(structure_, std::move(variants), cost, budget);
  return program;
}

Difference ProgramCache::compare_with_nearest(const TraceFingerprint& outline) const {
  const Program* nearest = nullptr;
  std::pair<int64_t, int64_t> best = {0, INT64_MAX};  // the likeness, and then the latest
  programs_.for_each([&](const Variants& variants) {
    const Program& program = *variants.front();
    const std::pair rank(outline.likeness(program.outline), program.number);
    if (rank > best) best = rank, nearest = &program;
  });
  if (nearest == nullptr) return {"unlike any cached program"};
  Difference difference = outline.difference_from(nearest->outline);
  difference.nearest = nearest->number;
  return difference;
}

}  // namespace tarry::runtime
