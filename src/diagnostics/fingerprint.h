// A summary of a compiled trace, kept to explain how a later trace differs from it.
#pragma once

#include "runtime/trace/trace.h"

namespace tarry::diagnostics {

struct Difference {
  std::string text;
  const Site* site = nullptr;  // of the first op that differs
  int64_t nearest = 0;         // the number of the other program; 0 if none is alike
};

class TraceFingerprint {
 public:
  explicit TraceFingerprint(const runtime::Trace& trace);

  // Higher for a closer match, and 0 if the traces are unlikely to come from the same code.
  int64_t similarity(const TraceFingerprint& other) const;
  Difference difference_from(const TraceFingerprint& older) const;

 private:
  struct Op {
    std::weak_ptr<const runtime::Signature> signature;  // a collective's must not outlive its group
    const Site* site;
    uint64_t form;
    uint32_t wiring;
    int kept;  // how many of its results outlive the program
  };
  struct Overlap {
    size_t head = 0, tail = 0;  // how many ops match at each end
  };

  Overlap overlap(const TraceFingerprint& other) const;
  Difference other_ops(const TraceFingerprint& older, Overlap same) const;
  Difference other_numbers(const TraceFingerprint& older) const;

  std::vector<Op> ops_;
  const Site* cut_ = nullptr;
};

}  // namespace tarry::diagnostics
