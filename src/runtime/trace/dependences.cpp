#include "runtime/trace/dependences.h"

namespace tarry::runtime {

Dependences::Dependences(const Trace& trace) {
  for (const Slot& slot : trace.slots)
    slots.push_back({slot.temporary(), slot.defined, slot.written(), slot.output()});
  std::vector<bool> used(slots.size());
  for (const Record& record : trace.records) {
    const Signature& signature = *record.signature;
    // A collective that fails may have written anything.
    const bool internal =
        record.write_kind == WriteKind::Internal || signature.async != Signature::Async::None;
    const int first = static_cast<int>(effects.size());
    for (const Operand& operand : trace.operands_of(record)) {
      const OperandType& type = signature.operands[effects.size() - first];
      const Slot& slot = trace.slots[operand.slot];
      const bool covers = type.written && type.bytes >= slot.buffer->bytes;
      const bool is_new = covers && !slot.defined && !used[operand.slot];
      effects.push_back({static_cast<int>(operand.slot), type.read, type.written,
                         covers && (!type.read || record.write_kind >= WriteKind::Gradient),
                         type.written && (internal || is_new)});
    }
    for (const Operand& operand : trace.operands_of(record)) used[operand.slot] = true;
    if (record.guard >= 0) effects.push_back({record.guard, true, false, false, false});
    ops.push_back({first, static_cast<int>(effects.size()) - first, record.write_kind,
                   signature.has_checks || !signature.lowered, signature.is_guard,
                   record.guard >= 0});
  }
}

}  // namespace tarry::runtime
