// What is remembered of a compiled trace, in order to say how a later one differs from it.
#pragma once

#include "runtime/trace/trace.h"
#include "support/host.h"

namespace tarry::runtime {

struct Difference {
  std::string text;
  const Site* site = nullptr;  // of the first op that differs
  int64_t nearest = 0;         // the number of the other program; 0 if none is alike
};

// As in "f32[4,8], f32[8] -> f32[4,8]".
std::string describe_operands(const Signature& signature);

class TraceFingerprint {
 public:
  TraceFingerprint() = default;
  explicit TraceFingerprint(const Trace& trace);

  // Greater for a closer match, and 0 if the two are hardly the same piece of code.
  int64_t likeness(const TraceFingerprint& other) const;
  Difference difference_from(const TraceFingerprint& older) const;

 private:
  struct Op {
    std::weak_ptr<const Signature> signature;  // a collective's must not outlive its group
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

}  // namespace tarry::runtime
