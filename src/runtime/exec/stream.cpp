#include "runtime/exec/stream.h"

#include <algorithm>

#include "ir/error.h"
#include "runtime/exec/device.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

constexpr size_t kSpareTraces = 8;

std::atomic<bool> any_failure = false;

}  // namespace

bool has_failed() { return any_failure; }

Event blocking_event(const Buffer& buffer, bool writes) {
  if (!writes || !is_finished(buffer.last_write)) return buffer.last_write;
  const auto reader = std::ranges::find_if_not(buffer.more_reads, is_finished);
  return reader != buffer.more_reads.end() ? *reader : buffer.last_read;
}

bool Stream::has_room() const {
  return std::cmp_less(in_flight(), settings().max_inflight_computations.number());
}

void Stream::order_access(Buffer& buffer, bool writes, std::vector<Event>& awaited) {
  const auto is_in_order = [&](Event event) { return event.stream == this || is_finished(event); };
  const auto await = [&](Event event) {
    if (is_in_order(event)) return;
    const auto known = std::ranges::find(awaited, event.stream, &Event::stream);
    if (known == awaited.end()) return awaited.push_back(event);
    known->launch = std::max(known->launch, event.launch);
  };
  const Event own{this, launched_ + 1};
  await(buffer.last_write);
  // Any use of an undefined buffer allocates its memory, so order it like a write.
  if (writes || !buffer.defined.load(std::memory_order_relaxed)) {
    await(std::exchange(buffer.last_read, {}));
    std::ranges::for_each(buffer.more_reads, await);
    buffer.more_reads.clear();
    buffer.last_write = own;
    buffer.defined.store(true, std::memory_order_relaxed);
  } else if (const Event other = std::exchange(buffer.last_read, own); !is_in_order(other)) {
    std::erase_if(buffer.more_reads, is_in_order);
    buffer.more_reads.push_back(other);
  }
}

Event Stream::launch(BoundProgram bound, Arguments arguments,
                     std::shared_ptr<FailureList> failures) {
  const Program& program = *bound.program;
  const auto& roles = program.dependences.slots;
  ir::ensure(
      roles.size() == arguments.buffers.size() && program.calls.size() == arguments.callees.size(),
      "a program is given the wrong number of arguments");
  if (!program.calls.empty()) newest_with_calls_ = launched_ + 1;
  std::vector<BufferRef> references;
  std::vector<Event> awaited;
  for (size_t i = 0; i < roles.size(); ++i) {
    references.push_back(share(*arguments.buffers[i]));
    if (!roles[i].temporary) order_access(*arguments.buffers[i], roles[i].written, awaited);
  }
  ProgramLaunch work{std::move(bound), std::move(arguments), std::move(references),
                     Failure::raises()};
  return push({std::move(work), std::move(awaited), std::move(failures)});
}

Event Stream::launch(Trace& trace, std::shared_ptr<FailureList> failures) {
  if (trace.has_calls) newest_with_calls_ = launched_ + 1;
  std::vector<Event> awaited;
  for (const Slot& slot : trace.slots) {
    if (!slot.temporary()) order_access(*slot.buffer, slot.written(), awaited);
  }
  if (spare_.empty()) spare_.emplace_back();
  Trace work = std::exchange(trace, std::move(spare_.back()));
  spare_.pop_back();
  return push({std::move(work), std::move(awaited), std::move(failures)});
}

Event Stream::push(Launch launch) {
  static uint64_t launches = 0;
  launch.age = ++launches;
  waiting_.push_back(std::move(launch));
  ++launched_;
  ++stats().programs_launched;
  if (std::cmp_greater(in_flight(), stats().peak_inflight.load()))
    stats().peak_inflight = static_cast<int64_t>(in_flight());
  return newest();
}

// A launch that has left `waiting_` and is not submitted is running or compiling.
bool Stream::is_ready() const {
  return !waiting_.empty() && waiting_.size() == launched_ - submitted_ &&
         std::ranges::all_of(waiting_.front().awaited, is_finished);
}

Stream::Submitted Stream::submit_next(Lock& lock) {
  Launch launch = std::move(waiting_.front());
  waiting_.pop_front();
  lock.unlock();
  FailurePtr failure = std::visit([&](const auto& work) { return run(work, *this); }, launch.work);
  // Dropping buffers and signatures takes time, and may take other locks.
  Trace* const trace = std::get_if<Trace>(&launch.work);
  trace != nullptr ? trace->clear() : void(launch.work.emplace<Trace>());
  lock.lock();
  if (trace != nullptr && spare_.size() < kSpareTraces) spare_.push_back(std::move(*trace));
  return {++submitted_, std::move(failure), std::move(launch.failures), std::exchange(waits_, {})};
}

void Stream::finish(Lock& lock, Submitted launch) {
  FailurePtr& failure = launch.failure;
  if (!launch.waits.empty()) {
    lock.unlock();
    for (const auto& wait : std::exchange(launch.waits, {})) {
      try {
        const Stopwatch watch(stats().run_seconds);
        wait();
      } catch (...) {
        if (!failure) failure = std::make_shared<Failure>(std::current_exception());
      }
    }
    lock.lock();
  }
  if (failure && !Executor::is_cancelled()) {
    any_failure = true;
    ++stats().programs_failed;
    std::erase_if(*launch.failures, [](const FailurePtr& old) { return old->is_raised(); });
    launch.failures->push_back(std::move(failure));
  }
  delivered_ = nullptr;
  ++finished_;
  ++stats().programs_finished;
}

void Stream::deliver(const Buffer& buffer) {
  const Lock lock = lock_runtime();
  const auto [stream, launch] = buffer.last_write;
  if (stream != this || launch != finished_ + 1 || settings().mode.number() == kCheck) return;
  delivered_ = &buffer;
  device.executor.notify_waiters();
}

}  // namespace tarry::runtime
