// The threads that run kernels, and those that compile them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace tarry::cpu {

// How many threads can really run at once, given this process's affinity and CPU quota.
int available_cores();

// While `*waiters` is 0, kernels leave one core free for the recording thread. Null turns this off.
// The division of work into tasks does not change.
void spare_a_core(const std::atomic<int>* waiters);

// The compiler has its own thread pool, because it works while other programs run.
enum class Team : uint8_t { Kernels, Compiler };

void run_tasks(Team team, int64_t tasks, int threads, void (*run)(const void*, int64_t, int),
               const void* body);

// Calls `body(task, thread)` for each task, with `thread < threads`. The caller takes part, and
// takes over the tasks of helpers that are late, so a busy core delays nobody. `body` must not
// throw, and only one thread may use a team at a time.
template <typename Body>
void parallel_for(int64_t tasks, int threads, const Body& body, Team team = Team::Kernels) {
  if (tasks > 1 && threads > 1) {
    const auto run = [](const void* erased, int64_t task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    };
    run_tasks(team, tasks, threads, run, &body);
  } else {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
  }
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

template <typename Body>
void for_blocks(Range range, int64_t size, const Body& body) {
  for (int64_t begin = range.begin; begin < range.end; begin += size)
    body(Range{begin, std::min(begin + size, range.end)});
}

// Part `part` of `total` items, in `parts` near-equal ranges that start at multiples of `unit`.
constexpr Range share_of(int64_t total, int64_t parts, int64_t part, int64_t unit = 1) {
  const int64_t units = ceil_div(total, unit);
  const int64_t begin = units * part / parts * unit, end = units * (part + 1) / parts * unit;
  return {begin < total ? begin : total, end < total ? end : total};
}

}  // namespace tarry::cpu
