// Decides when to cut a thread's trace without an explicit sync or read.
#pragma once

#include "runtime/memory/allocator.h"
#include "runtime/trace/trace.h"

namespace tarry::runtime {

class CutPolicy {
 public:
  // This thread has dropped a tensor that a trace keeps alive.
  static void count_dropped(int64_t bytes);

  // Call this after each record.
  void count_record(const Trace& trace);
  // Call this after each call from the user's program: of one op, or of a whole graph.
  void count_call(bool is_graph);

  // Whether the trace has reached a limit.
  bool is_full(const Trace& trace, Allocator& allocator) const;
  // Whether the trace should start to run while more is recorded. `splits_fusion` says that the
  // next op could be fused with the last ones.
  bool should_launch_early(const Trace& trace, bool splits_fusion);

  // Call this after every cut.
  void restart(bool early);
  // Carry the hash of a full trace across `restart`, so that the next is cut at the same place.
  uint64_t context() const { return context_; }
  void cut_again_at(uint64_t context) { anchor_ = context; }

 private:
  // Whether the work with gradients is launched early, since the last cut of another kind.
  enum class Training : uint8_t { Undecided, Split, Whole };

  int64_t calls_ = 0;
  int64_t weight_bytes_ = 0;  // the right-hand matrices of all matmuls
  int64_t result_bytes_ = 0;  // the largest result of the latest one and the ops after it
  bool has_gradients_ = false;
  Training training_ = Training::Undecided;
  // A rolling hash of the latest records, and the value at which it calls for a cut.
  uint64_t context_ = 0, context_weight_ = 1, anchor_ = 0;
};

}  // namespace tarry::runtime
