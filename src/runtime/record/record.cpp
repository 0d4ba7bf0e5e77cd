#include "runtime/record/record.h"

#include "runtime/record/async_calls.h"
#include "runtime/trace/guard.h"
#include "support/settings.h"

namespace tarry::runtime {

void record(OpUse op) {
  const bool eager = settings().mode.number() == kEager;
  const ApiScope scope(eager ? "the eager mode" : "a full queue", true);
  Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  if (own.policy.should_launch_before(*op.signature, own.trace) && own.whole_steps == 0) {
    own.trace.early = true;
    own.cut(lock, "an early launch");
    Executor::wake_all();
  }
  end_async_calls(lock, own, op);
  own.append(lock, std::move(op));
  if (!eager || own.whole_steps > 0) return;
  own.cut(lock, "the eager mode");
  wait_for(lock, unfinished_launches());
  own.raise_failure();
}

std::shared_ptr<Buffer> make_guard(std::vector<BufferView> sources) {
  if (sources.empty()) return nullptr;
  const std::shared_ptr<Buffer> guard(new Buffer(0, sources[0].buffer->device), release);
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

void release(Buffer* buffer) {
  buffer->held.store(false, std::memory_order_relaxed);
  if (buffer->defined && buffer->pending) CutPolicy::count_dropped(buffer->bytes);
  Unreference()(buffer);
}

}  // namespace tarry::runtime
