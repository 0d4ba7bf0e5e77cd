#include "runtime/trace/recorder.h"

#include <utility>

namespace tarry::runtime {
namespace {

template <typename Test>
const Buffer::Use* find_use(const Buffer& buffer, const Test& test) {
  if (buffer.use.recorder != nullptr && test(buffer.use)) return &buffer.use;
  for (const Buffer::Use& use : buffer.more_uses) {
    if (test(use)) return &use;
  }
  return nullptr;
}

void remove_use(Buffer& buffer, const Recorder* recorder) {
  std::erase_if(buffer.more_uses, [&](const Buffer::Use& use) { return use.recorder == recorder; });
  if (buffer.use.recorder == recorder) buffer.use = {};
  buffer.pending.store(buffer.use.recorder != nullptr || !buffer.more_uses.empty(),
                       std::memory_order_relaxed);
}

}  // namespace

Recorder* Recorder::in_the_way(const Buffer& buffer, bool writes, const Recorder* except) {
  const Buffer::Use* found = find_use(buffer, [&](const Buffer::Use& use) {
    return use.recorder != except && (writes || use.recorder->trace.slots[use.slot].written());
  });
  return found != nullptr ? found->recorder : nullptr;
}

int Recorder::slot_for(Buffer& buffer) {
  const auto is_own = [&](const Buffer::Use& use) { return use.recorder == this; };
  if (const Buffer::Use* own = find_use(buffer, is_own)) return own->slot;
  const Buffer::Use use{this, static_cast<int>(trace.slots.size())};
  trace.slots.push_back({share(buffer)});
  (buffer.use.recorder == nullptr ? buffer.use : buffer.more_uses.emplace_back()) = use;
  buffer.pending.store(true, std::memory_order_relaxed);
  return use.slot;
}

void Recorder::add(std::shared_ptr<const Signature> signature, std::span<const Argument> arguments,
                   std::span<const int64_t> scalars, WriteKind write_kind, const Site* site) {
  const int index = static_cast<int>(trace.records.size());
  const int first_operand = static_cast<int>(trace.operands.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const int slot = slot_for(*arguments[i].buffer);
    if (signature->operands[i].written) trace.slots[slot].last_write = index;
    if (signature->background != Signature::Call::None) trace.slots[slot].held = true;
    trace.operands.push_back({slot, arguments[i].offset});
  }
  trace.work += signature->work;
  const bool is_collective = signature->background != Signature::Call::None;
  has_calls = has_calls || (!signature->lowered && !is_collective);
  if (index == 0) trace.raises_before = Failure::raises();
  // Other ranks wait for a collective, so a guard must not keep it from starting.
  trace.records.push_back({std::move(signature), first_operand,
                           static_cast<int>(trace.scalars.size()), site, write_kind,
                           guard && !is_collective ? slot_for(*guard) : -1, index});
  trace.scalars.insert(trace.scalars.end(), scalars.begin(), scalars.end());
}

void Recorder::seal(Ticket ticket) {
  for (Slot& slot : trace.slots) {
    Buffer& buffer = *slot.buffer;
    remove_use(buffer, this);
    slot.held = slot.held || buffer.held.load(std::memory_order_relaxed);
    slot.defined = buffer.defined.load(std::memory_order_relaxed);
    if (slot.temporary()) continue;
    buffer.defined.store(true, std::memory_order_relaxed);
    buffer.last_use = ticket;
    if (slot.written() || !slot.defined) buffer.last_write = ticket;
  }
  if (const auto reached = std::exchange(mark, nullptr)) *reached = {nullptr, ticket};
}

Trace Recorder::snapshot() const {
  Trace copy{trace.records, trace.operands, trace.scalars, {}};
  for (const Slot& slot : trace.slots) {
    Buffer& buffer = *slot.buffer;
    copy.slots.push_back(
        {share(buffer), slot.last_write, buffer.defined, slot.held || buffer.held});
  }
  return copy;
}

}  // namespace tarry::runtime
