// A log of what the engine does, kept for `tarry.explain()` and for PyTorch's profiler.
//
// Repeated events are summed in one entry, so a long run has no more entries than a single step.
// While no journal is open, each instrumentation point costs one relaxed load.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "runtime/exec/instrumentation.h"

namespace tarry::diagnostics {

using runtime::Activity;

// Events with equal topics share an entry.
struct Topic {
  Activity activity;
  std::string text = {};  // a cause, or the names of ops
  const Site* site = nullptr;
  int64_t program = 0;  // its number
  uint64_t usage = 0;   // tells apart the places in the user's code that share the program
  int step = 0;

  auto operator<=>(const Topic&) const = default;
};

struct Entry {
  struct Op {
    std::string name, operands;
    const Site* site;
    std::vector<int> inputs;  // the ops that wrote what it uses
  };

  Topic topic;
  int64_t count = 0, nanoseconds = 0, ops = 0;  // summed over the events
  // Of the first event:
  runtime::Cause::Kind cause = {};
  bool is_call = false;  // the kernel is a fallback or a collective
  // A kernel's loops, how a compiled program differs, or why a call's lowering declined.
  std::string detail = {};
  const Site* origin = nullptr;   // where the program differs
  int64_t nearest = 0;            // the program that it differs from
  std::vector<Op> graph = {};     // of a run
  std::vector<int> members = {};  // a kernel's ops, in the graph of its run
};

class Journal {
 public:
  enum class Level : uint8_t { Off, Kernels, Everything };
  struct Span {
    int entry;
    Interval time;
  };

  // A journal starts open. Read its public members only after closing it.
  Journal(Level level, size_t most_spans);
  ~Journal() { close(); }
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  void close();

  static bool wants(Level level) { return highest_.load(std::memory_order_relaxed) >= level; }
  // Writes to all open journals. `describe` completes an entry that is new.
  static void add(const Topic& topic, Interval time, int64_t ops = 0,
                  const std::function<void(Entry&)>& describe = nullptr);

  Interval time;
  std::vector<Entry> entries;
  std::deque<Span> spans;  // the latest events, without those of recording

 private:
  static void update_level();

  static inline std::atomic<Level> highest_ = Level::Off;
  Level level_;
  size_t most_spans_, graph_ops_ = 0;
  std::map<Topic, int> positions_;
};

}  // namespace tarry::diagnostics
