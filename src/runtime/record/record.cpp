#include "runtime/record/record.h"

#include "runtime/record/async_calls.h"
#include "runtime/record/capture.h"
#include "runtime/trace/guard.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

Cause reason_to_wait() {
  return settings().mode.number() == kEager ? "the eager mode" : "a full queue";
}

// Whether it is a matmul whose weight does not come from ops that could fuse with it, such as a
// cast.
bool has_stored_weight(Recorder& own, const OpUse& op) {
  const Signature& signature = *op.signature;
  for (size_t i = op.operands.size(); signature.weight_bytes != 0 && i-- > 0;) {
    const OperandType& type = signature.operands[i];
    if (type.written || type.bytes != signature.weight_bytes) continue;
    const Slot* const slot = own.find_slot(*op.operands[i].buffer);
    return slot == nullptr || !slot->written() || slot->buffer->defined;
  }
  return false;
}

}  // namespace

void record(OpUse op) {
  Recorder& own = Recorder::current();
  op.guard = own.guard.get();
  if (Capture* const capture = Capture::current()) {
    capture->add(op);
    if (Capture::diverts()) return;
  }
  const ApiScope scope(reason_to_wait(), true);
  Lock lock = lock_runtime();
  own.begin_call(lock, !has_stored_weight(own, op));
  end_async_calls(lock, own, op);
  own.append(lock, std::move(op));
  own.end_call(lock);
}

void record_together(const std::function<void()>& body) {
  const ApiScope scope(reason_to_wait(), true);
  Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  own.begin_call(lock, false);
  lock.unlock();
  ++own.open_calls;
  try {
    body();
  } catch (...) {
    --own.open_calls;
    throw;
  }
  --own.open_calls;
  lock.lock();
  own.end_call(lock, true);
}

std::shared_ptr<Buffer> make_guard(std::vector<BufferView> sources) {
  if (sources.empty()) return nullptr;
  const std::shared_ptr<Buffer> guard(make_buffer(0, sources[0].buffer->device), release);
  auto signature = std::make_shared<GuardSignature>(std::ssize(sources));
  sources.push_back({guard.get(), 0});
  record({std::move(signature), sources});
  return guard;
}

std::shared_ptr<Buffer> set_guard(std::shared_ptr<Buffer> guard) {
  return std::exchange(Recorder::current().guard, std::move(guard));
}

Trace pending_trace() {
  const Recorder& own = Recorder::current();
  const Lock lock = lock_runtime();
  return own.snapshot();
}

Buffer* make_buffer(int64_t bytes, Device& device) {
  auto* const buffer = new Buffer(bytes, device);
  if (Capture* const capture = Capture::current()) capture->adopt(*buffer);
  return buffer;
}

void release(Buffer* buffer) {
  buffer->held.store(false, std::memory_order_relaxed);
  if (buffer->defined && buffer->pending) CutPolicy::count_dropped(buffer->bytes);
  Unreference()(buffer);
}

}  // namespace tarry::runtime
