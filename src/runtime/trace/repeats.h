// Finds the loops in a trace, so that one whose number of rounds keeps changing can be split into
// parts that are the same for any number. An adaptive solver's backward pass is such a loop.
#pragma once

#include "runtime/trace/trace.h"
#include "support/lru.h"

namespace tarry::runtime {

class RepeatHistory {
 public:
  // Notes a trace that has no program yet. Returns the records before which to split it, if any.
  std::vector<int> splits_for(const Trace& trace);

 private:
  // For traces that differ only in their loops' rounds: the first few numbers that each loop had.
  Lru<Words, std::vector<Words>, WordsHash> rounds_;
};

}  // namespace tarry::runtime
