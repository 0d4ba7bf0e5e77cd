#include "runtime/record/async_calls.h"

#include <algorithm>

#include "runtime/record/capture.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

struct OpenCall {
  bool blocks(const Buffer& buffer, bool writes) const {
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].get() == &buffer && (writes || end->operands[i].written)) return true;
    }
    return false;
  }

  std::shared_ptr<const Signature> end;
  std::vector<BufferRef> buffers = {};
  std::vector<BufferView> operands = {};  // those buffers, and then `order`
};

// Both are guarded by the runtime's lock, and never destroyed.
auto& open_calls = *new std::vector<std::shared_ptr<const OpenCall>>();
Buffer* order = nullptr;  // every start and end writes it, which keeps them in order

Recorder* recorder_with_calls() {
  return order != nullptr ? Recorder::conflicting(*order, true) : nullptr;
}

}  // namespace

void record_async_call(std::shared_ptr<const Signature> start, std::shared_ptr<const Signature> end,
                       std::vector<BufferView> operands) {
  Capture::refuse("a collective");
  const ApiScope scope("a full queue", true);
  Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  if (order == nullptr) (order = new Buffer(1, *devices()[0]))->defined = true;
  const auto call = std::make_shared<OpenCall>(std::move(end));
  for (const BufferView& operand : operands) call->buffers.push_back(share(*operand.buffer));
  call->operands = std::move(operands);
  call->operands.push_back({order, 0});
  // It gets no guard, since other ranks wait for it to start.
  const OpUse op{std::move(start), call->operands};
  end_async_calls(lock, own, op);
  own.append(lock, op);
  // Nobody can ask for the results of a call whose tensors are all gone.
  std::erase_if(open_calls, [](const auto& old) {
    return std::ranges::none_of(old->buffers, [](const auto& b) { return b->held.load(); });
  });
  open_calls.push_back(call);
  if (settings().mode.number() != kEager) own.end_call(lock);
}

void end_async_calls(Lock& lock, Recorder& own, const Buffer& buffer, bool writes) {
  const auto blocks = [&](const auto& call) { return call->blocks(buffer, writes); };
  for (auto next = open_calls.end();
       (next = std::ranges::find_if(open_calls, blocks)) != open_calls.end();) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the list may change meanwhile
    const std::shared_ptr<const OpenCall> call = *next;
    own.append(lock, {call->end, call->operands});
    std::erase(open_calls, call);
  }
}

void end_async_calls(Lock& lock, Recorder& own, const OpUse& op) {
  for (size_t i = 0; !open_calls.empty() && i < op.operands.size(); ++i)
    end_async_calls(lock, own, *op.operands[i].buffer, op.signature->operands[i].written);
}

void launch_async_calls(Cause cause, bool wait) {
  const ApiScope scope(cause);
  const Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  while (Recorder* recorder = recorder_with_calls()) recorder->cut_or_wait(lock, cause);
  Executor::wake_all();
  if (!wait) return;
  if (order != nullptr) Executor::wait(lock, order->last_write);
  own.raise_failure();
}

void launch_async_calls_if_idle(std::chrono::milliseconds idle) {
  static uint64_t last_progress = 0;
  static std::chrono::steady_clock::time_point since;
  Lock lock = lock_runtime();
  Recorder* recorder = recorder_with_calls();
  const auto now = std::chrono::steady_clock::now();
  const uint64_t progress = recorder == nullptr ? 0
                                                : recorder->stream().newest().launch << 32 |
                                                      recorder->trace.records.size();
  if (std::exchange(last_progress, progress) != progress || progress == 0 ||
      !recorder->stream().has_room()) {
    since = now;
  } else if (now - since >= idle && recorder->whole_steps == 0 && !Executor::is_closed()) {
    recorder->cut(lock, "a second's idleness with collectives pending");
    Executor::wake_all();
  }
}

}  // namespace tarry::runtime
