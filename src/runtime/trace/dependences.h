// The rules by which errors propagate between ops. conditions.h applies them at compile time to
// possible failures, and exec/error_propagation.h at run time to actual ones.
//
// An op is skipped if it fails or depends on a poisoned buffer. Its new results are then poisoned,
// and the buffers that it would have changed keep their contents.
#pragma once

#include "runtime/trace/trace.h"

namespace tarry::runtime {

// What an op does with one of its buffers.
struct Effect {
  int slot;
  bool reads, writes;
  bool replaces;  // it writes all of the buffer, and makes it valid even if it was poisoned
  bool poisons;   // the buffer is poisoned if the op is skipped

  bool depends() const { return !replaces; }
};

// It is derived from a trace's structure alone, and holds no reference to the trace.
struct Dependences {
  struct Op {
    int first_effect, effect_count;  // one for each operand, and then one for its guard
    WriteKind write_kind;
    bool may_fail, is_guard, has_guard;
  };
  struct Role {
    bool temporary, defined, written, output;  // as in `Slot`
  };

  Dependences() = default;
  explicit Dependences(const Trace& trace);

  std::span<const Effect> effects_of(const Op& op) const {
    return std::span(effects).subspan(op.first_effect, op.effect_count);
  }

  std::vector<Op> ops;
  std::vector<Effect> effects;
  std::vector<Role> slots;
};

}  // namespace tarry::runtime
