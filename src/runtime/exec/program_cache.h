// Finds or compiles the program for a trace. Hits compare whole keys, never only hashes.
#pragma once

#include "runtime/exec/program.h"
#include "runtime/trace/repeats.h"
#include "support/lru.h"

namespace tarry::runtime {

// Only the launch that holds the device may use it: see executor.h.
class ProgramCache {
 public:
  explicit ProgramCache(Device& device) : device_(device) {}

  // Returns no program if the trace must be split first, and sets `splits`.
  BoundProgram prepare(const Trace& trace, std::vector<int>& splits);
  void forget_bindings() { bindings_ = {}; }

 private:
  // Programs with the same structure but different shape guards, most recently used first.
  using Variants = std::vector<std::shared_ptr<const Program>>;
  struct Entry {
    std::weak_ptr<const Program> program;  // a binding must not keep an evicted program alive
    std::shared_ptr<const Binding> binding;
    std::vector<int> splits;
  };

  BoundProgram bind_or_compile(const Trace& trace, std::vector<int>& splits);
  void insert(const Words& structure, std::shared_ptr<const Program> program, int64_t cost);
  void trim_heap_after(int64_t cost);

  Device& device_;
  Lru<Words, Variants, WordsHash> programs_;
  Lru<Words, Entry, WordsHash> bindings_;
  RepeatHistory repeats_;
  Words key_;  // reused to avoid allocations
  int64_t cost_since_trim_ = 0;
};

}  // namespace tarry::runtime
