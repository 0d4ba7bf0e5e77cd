// Decides when to cut a thread's trace without an explicit sync or read.
#pragma once

#include "runtime/memory/allocator.h"
#include "runtime/trace/trace.h"

namespace tarry::runtime {

class CutPolicy {
 public:
  // This thread has dropped a tensor that a trace keeps alive.
  static void count_dropped(int64_t bytes);

  // Call this after each record. Returns whether the trace has reached a limit.
  bool is_full(const Trace& trace, Allocator& allocator);
  // Whether what has been recorded should run while `next` and its successors are recorded.
  bool should_launch_before(const Signature& next, const Trace& trace) const;

  // Call this after every cut.
  void restart(bool early);
  // Carry the hash of a full trace across `restart`, so that the next is cut at the same place.
  uint64_t context() const { return context_; }
  void cut_again_at(uint64_t context) { anchor_ = context; }

 private:
  void count_weight(const Trace& trace);

  std::vector<std::pair<Operand, int>> weights_;  // recent matmul weights, with their use counts
  int64_t weight_bytes_ = 0, layers_ = 0;         // counted only during inference
  int64_t last_bytes_ = 0;
  bool launched_early_ = false, recurs_ = false, outsized_ = false;
  // A rolling hash of the latest records, and the value at which it calls for a cut.
  uint64_t context_ = 0, context_weight_ = 1, anchor_ = 0;
};

}  // namespace tarry::runtime
