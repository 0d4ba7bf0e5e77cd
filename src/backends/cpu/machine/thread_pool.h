// The threads that run kernels and compile them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

namespace tarry::cpu {

// One call of `parallel_for` whose tasks ran in turn, and the nanoseconds that each took.
struct TimedRegion {
  int threads;
  std::vector<int64_t> tasks;
};

// Changes how this thread's tasks run, for as long as it lives, but not how work is divided.
class PoolOptions {
 public:
  PoolOptions(const std::atomic<int>* waiters, std::vector<TimedRegion>* timed);
  ~PoolOptions();
  PoolOptions(const PoolOptions&) = delete;
  PoolOptions& operator=(const PoolOptions&) = delete;

  // While this points to a 0, one core is left free for the recording thread.
  const std::atomic<int>* const waiters;
  // If this is set, the thread runs all tasks itself, and lists their times here.
  std::vector<TimedRegion>* const timed;
};

void run_tasks(int64_t tasks, int threads, void (*run)(const void*, int64_t, int),
               const void* body);

// Calls `body(task, thread)` for each task, with `thread < threads`. The caller takes part, and
// takes over the tasks of helpers that are late or have other work, so a busy core delays nobody.
// Any thread may call it, and so may a task. `body` must not throw.
template <typename Body>
void parallel_for(int64_t tasks, int threads, const Body& body) {
  if (tasks > 1 && threads > 1) {
    const auto run = [](const void* erased, int64_t task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    };
    run_tasks(tasks, threads, run, &body);
  } else {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
  }
}

// How many threads some work is worth, if it takes `grain` to keep two busy.
constexpr int threads_for(int64_t work, int64_t grain, int most) {
  return static_cast<int>(std::clamp<int64_t>(2 * work / grain, 1, most));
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
