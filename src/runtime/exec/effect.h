// What an op has to do with the failures of one of its operands. These are the rules, which
// conditions.h applies to the failures that may come, and propagation.h to those that have.
//
// An op is skipped if it fails or depends on a poisoned buffer. Its new results are then poisoned,
// and the buffers that it would have changed keep their contents.
#pragma once

#include "runtime/trace/trace.h"

namespace tarry::runtime {

struct Effect {
  int slot;
  bool reads, writes;
  bool replaces;  // it writes all of the buffer, and makes it valid even if it was poisoned
  bool poisons;   // if it is skipped

  bool depends() const { return !replaces; }
};

// Goes through the records of a trace, in order.
class Effects {
 public:
  explicit Effects(const Trace& trace) : trace_(trace), used_(trace.slots.size()) {}

  // One for each operand of the record, and then one for its guard, if it has one.
  std::span<const Effect> next(const Record& record) {
    const Signature& signature = *record.signature;
    // A collective that fails may have written anything.
    const bool internal =
        record.write_kind == WriteKind::Internal || signature.background != Signature::Call::None;
    effects_.clear();
    for (const Operand& operand : trace_.operands_of(record)) {
      const Signature::Geometry& geometry = signature.operands[effects_.size()];
      const Slot& slot = trace_.slots[operand.slot];
      const bool covers = geometry.written && geometry.bytes >= slot.buffer->bytes;
      const bool is_new = covers && !slot.defined && !used_[operand.slot];
      effects_.push_back({static_cast<int>(operand.slot), geometry.read, geometry.written,
                          covers && (!geometry.read || record.write_kind >= WriteKind::Gradient),
                          geometry.written && (internal || is_new)});
    }
    for (const Effect& effect : effects_) used_[effect.slot] = true;
    if (record.guard >= 0) effects_.push_back({record.guard, true, false, false, false});
    return effects_;
  }

 private:
  const Trace& trace_;
  std::vector<bool> used_;
  std::vector<Effect> effects_;
};

}  // namespace tarry::runtime
