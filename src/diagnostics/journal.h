// An account of what the engine does, kept for `tarry.explain()` and for PyTorch's profiler.
//
// Like events add up in one entry, so the account of a long run is no longer than that of a step.
// Unless a journal is open, each place that could write to one costs a relaxed load.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "support/host.h"

namespace tarry::runtime {

enum class Activity : uint8_t { Record, Cut, Wait, Call, Compile, Bind, Run, Kernel };

// Nanoseconds on the steady clock.
int64_t now();

struct Interval {
  int64_t begin, end;
};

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
  std::string detail = {};        // a kernel's loops, or how a compiled program differs
  const Site* origin = nullptr;   // where it differs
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

  // It is open from the start. The members are for reading once it is closed.
  Journal(Level level, size_t most_spans);
  ~Journal() { close(); }
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  void close();

  static bool wants(Level level) { return highest_.load(std::memory_order_relaxed) >= level; }
  // Writes to all open journals. `describe` completes an entry that is new.
  static void note(const Topic& topic, Interval time, int64_t ops = 0,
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

// Notes its lifetime. That of recording excludes the others that it encloses.
class Timed {
 public:
  explicit Timed(Activity activity, std::string_view text = {}, const Site* site = nullptr)
      : activity_(activity), text_(text), site_(site) {
    if (Journal::wants(Journal::Level::Everything)) begin();
  }
  ~Timed() {
    if (begin_ != 0) end();
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

  // For the cost of looking on, which is no part of what is timed.
  static void exclude(int64_t nanoseconds);

 private:
  void begin();
  void end() const;

  Activity activity_;
  std::string_view text_;
  const Site* site_;
  int64_t begin_ = 0, enclosed_before_ = 0;
};

}  // namespace tarry::runtime
