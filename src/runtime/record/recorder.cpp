#include "runtime/record/recorder.h"

#include <algorithm>
#include <utility>

#include "support/settings.h"

namespace tarry::runtime {
namespace {

// Never destroyed, as threads may still record while the process exits.
std::vector<Recorder*>& recorders = *new std::vector<Recorder*>();
// A list outlives its thread until its failures have been raised.
auto& failure_lists = *new std::vector<std::shared_ptr<FailureList>>();

template <typename Test>
const Buffer::Use* find_use(const Buffer& buffer, const Test& test) {
  if (buffer.use.recorder != nullptr && test(buffer.use)) return &buffer.use;
  const auto found = std::ranges::find_if(buffer.more_uses, test);
  return found != buffer.more_uses.end() ? &*found : nullptr;
}

void remove_use(Buffer& buffer, const Recorder* recorder) {
  std::erase_if(buffer.more_uses, [&](const Buffer::Use& use) { return use.recorder == recorder; });
  if (buffer.use.recorder == recorder) buffer.use = {};
  buffer.pending.store(buffer.use.recorder != nullptr || !buffer.more_uses.empty(),
                       std::memory_order_relaxed);
}

void raise_first(FailureList& failures) {
  while (!failures.empty()) {
    const FailurePtr failure = std::move(failures.front());
    failures.erase(failures.begin());
    if (!failure->is_raised()) failure->raise();
  }
}

}  // namespace

Recorder& Recorder::current() {
  struct Retire {
    void operator()(Recorder* recorder) const { recorder->retire(); }
  };
  thread_local std::unique_ptr<Recorder, Retire> own;
  if (!own) {
    own.reset(new Recorder());
    const Lock lock = lock_runtime();
    std::erase_if(failure_lists,
                  [](const auto& list) { return list.use_count() == 1 && list->empty(); });
    failure_lists.push_back(own->failures_);
    recorders.push_back(own.get());
  }
  return *own;
}

const std::vector<Recorder*>& Recorder::all() { return recorders; }

// A thread's pending ops must still run, because other threads may hold their results.
void Recorder::retire() {
  Lock lock = lock_runtime();
  if (Executor::is_closed()) return;
  whole_steps = 0;
  cut(lock, "the end of a thread");
  Executor::wake_all();
  for (Stream* stream : streams_) stream->has_owner = false;
  std::erase(recorders, this);
  delete this;
}

Recorder* Recorder::conflicting(const Buffer& buffer, bool writes, const Recorder* except) {
  const Buffer::Use* found = find_use(buffer, [&](const Buffer::Use& use) {
    return use.recorder != except && (writes || use.recorder->trace.slots[use.slot].written());
  });
  return found != nullptr ? found->recorder : nullptr;
}

void Recorder::use_device(Lock& lock, Device& device) {
  // A signal handler may record more while the cut waits.
  while (!trace.records.empty() && &stream_->device != &device) {
    cut(lock, "an op on another device");
    Executor::wake_all();
  }
  const auto own = std::ranges::find(streams_, &device, [](Stream* s) { return &s->device; });
  stream_ = own != streams_.end() ? *own : streams_.emplace_back(&device.executor.take_stream());
}

void Recorder::append(Lock& lock, OpUse op) {
  for (size_t i = 0; i < op.operands.size();) {
    Recorder* other = conflicting(*op.operands[i].buffer, op.signature->operands[i].written, this);
    i = other == nullptr ? i + 1 : 0;
    if (other == nullptr) continue;
    other->cut_or_wait(lock, "another thread's use of its tensors");
    Executor::wake_all();
  }
  if (Device& device = op.operands.empty() ? *devices()[0] : op.operands[0].buffer->device;
      stream_ == nullptr || &stream_->device != &device) {
    use_device(lock, device);
    return append(lock, std::move(op));  // the lock may have been released
  }
  add(std::move(op));
  policy.count_record(trace);
}

void Recorder::begin_call(Lock& lock, bool splits_fusion) {
  if (open_calls > 0 || whole_steps > 0 || !policy.should_launch_early(trace, splits_fusion))
    return;
  trace.early = true;
  cut(lock, "an early launch");
  Executor::wake_all();
}

void Recorder::end_call(Lock& lock, bool is_graph) {
  if (whole_steps > 0 || trace.records.empty()) return;
  if (settings().mode.number() == kEager) {
    cut(lock, "the eager mode");
    wait_for(lock, unfinished_launches());
    return raise_failure();
  }
  if (open_calls > 0) return;
  policy.count_call(is_graph);
  if (policy.is_full(trace, stream_->device.allocator)) {
    const uint64_t context = policy.context();
    cut(lock, {"the limit on pending work", Cause::Kind::PendingLimit});
    policy.cut_again_at(context);
    Executor::wake_all();
  } else if (is_graph) {
    begin_call(lock, true);  // much Python may pass before the next op
  }
}

Slot* Recorder::find_slot(const Buffer& buffer) {
  const auto* own = find_use(buffer, [&](const Buffer::Use& use) { return use.recorder == this; });
  return own != nullptr ? &trace.slots[own->slot] : nullptr;
}

int Recorder::slot_for(Buffer& buffer) {
  if (const Slot* own = find_slot(buffer)) return static_cast<int>(own - trace.slots.data());
  const Buffer::Use use{this, static_cast<int>(trace.slots.size())};
  trace.slots.push_back({share(buffer)});
  (buffer.use.recorder == nullptr ? buffer.use : buffer.more_uses.emplace_back()) = use;
  buffer.pending.store(true, std::memory_order_relaxed);
  return use.slot;
}

void Recorder::add(OpUse op) {
  const Signature& signature = *op.signature;
  const bool is_async = signature.async != Signature::Async::None;
  // The runtime's lock orders these increments, so they need not lock the bus.
  std::atomic<int64_t>& recorded = stats().ops_recorded;
  if (!signature.is_guard) recorded.store(recorded.load() + 1, std::memory_order_relaxed);
  trace.work += signature.work;
  trace.has_calls = trace.has_calls || (!signature.lowered && !is_async);
  if (trace.records.empty()) trace.raises_before = Failure::raises();
  Buffer* const guard = op.guard;
  Record& record = add_record(trace, std::move(op), [&](Buffer& buffer, bool) {
    const int slot = slot_for(buffer);
    if (is_async) trace.slots[slot].held = true;
    return slot;
  });
  record.site = ApiScope::site();
  if (guard != nullptr) record.guard = slot_for(*guard);
}

void Recorder::cut(Lock& lock, Cause cause) {
  if (whole_steps > 0 && !trace.records.empty()) {
    throw std::runtime_error("tarry.step(full_graph=True) would be cut by " +
                             std::string(cause.text));
  }
  while (!trace.records.empty() && !stream_->has_room()) Executor::wait(lock, stream_->oldest());
  policy.restart(trace.early);
  if (!trace.records.empty()) launch(cause);
}

void Recorder::cut_or_wait(Lock& lock, Cause cause) {
  stream_->has_room() ? cut(lock, cause) : Executor::wait(lock, stream_->oldest());
}

void Recorder::launch(Cause cause) {
  for (Slot& slot : trace.slots) {
    Buffer& buffer = *slot.buffer;
    remove_use(buffer, this);
    slot.held = slot.held || buffer.held.load(std::memory_order_relaxed);
    slot.defined = buffer.defined.load(std::memory_order_relaxed) && !slot.renewed;
  }
  trace.threads = host().thread_count();
  trace.site = ApiScope::site();
  listener().on_cut(trace, cause);
  stream_->launch(trace, failures_);
  if (const auto reached = std::exchange(mark, nullptr))
    *reached = {nullptr, unfinished_launches()};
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

void Recorder::raise_failure() const { raise_first(*failures_); }

std::vector<std::string> Recorder::take_unraised_messages() {
  std::vector<std::string> messages;
  for (const auto& failures : failure_lists) {
    while (!failures->empty()) {
      try {
        raise_first(*failures);
      } catch (const std::exception& error) {
        messages.emplace_back(error.what());
      }
    }
  }
  return messages;
}

}  // namespace tarry::runtime
