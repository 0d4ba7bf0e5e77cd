#include "runtime/engine.h"

#include <utility>

#include "diagnostics/notes.h"
#include "runtime/hardware.h"
#include "runtime/trace/guard.h"
#include "support/fault_injection.h"
#include "support/host.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::runtime {

Engine& Engine::get() {
  static auto* const instance = new Engine(chosen_backend());
  return *instance;
}

Engine::Engine(Backend& backend) : queue_(backend) {
  call_order_.defined = true;
  // A child gets the parent's results and its pending traces, but none of its threads.
  on_fork([](Lock& lock) { get().queue_.drain(lock); }, [] { get().queue_.forget_worker(); });
}

Recorder& Engine::recorder() {
  struct Retire {
    void operator()(Recorder* recorder) const { get().retire(recorder); }
  };
  thread_local std::unique_ptr<Recorder, Retire> own;
  if (!own) {
    own.reset(new Recorder());
    const Lock lock(queue_.mutex);
    std::erase_if(inboxes_,
                  [](const auto& inbox) { return inbox.use_count() == 1 && inbox->empty(); });
    inboxes_.push_back(own->inbox);
    recorders_.push_back(own.get());
  }
  return *own;
}

// A thread's last ops must still run: it may have handed their results on.
void Engine::retire(Recorder* recorder) {
  Lock lock(queue_.mutex);
  if (queue_.closed()) return;
  recorder->whole_steps = 0;
  cut(lock, *recorder, "the end of a thread");
  queue_.wake();
  std::erase(recorders_, recorder);
  delete recorder;
}

void Engine::release(Buffer* buffer) {
  buffer->held.store(false, std::memory_order_relaxed);
  if (buffer->defined && buffer->pending) CutPolicy::count_dropped(buffer->bytes);
  Unreference()(buffer);
}

// The caller has made sure that the queue has room, unless the recorder is its own.
void Engine::cut(Lock& lock, Recorder& recorder, std::string_view cause) {
  Trace& trace = recorder.trace;
  if (recorder.whole_steps > 0 && !trace.records.empty()) {
    throw std::runtime_error("tarry.step(full_graph=True) would be cut by " + std::string(cause));
  }
  while (!trace.records.empty() && !queue_.has_room()) queue_.wait_for_room(lock);
  recorder.policy.restart(trace.early);
  if (trace.records.empty()) return;
  recorder.seal(queue_.launched() + 1);
  if (std::exchange(recorder.has_calls, false)) last_with_calls_ = queue_.launched() + 1;
  trace.threads = host().thread_count();
  trace.site = Visit::site();
  note_cut(trace, cause);
  queue_.push(trace, recorder.inbox);
}

// Another thread's recorder may be gone after a wait, so the caller has to look for it again.
void Engine::cut_when_room(Lock& lock, Recorder& recorder, std::string_view cause) {
  if (queue_.has_room()) return cut(lock, recorder, cause);
  queue_.wait_for_room(lock);
}

void Engine::record(std::shared_ptr<const Signature> signature, std::span<const Argument> arguments,
                    std::span<const int64_t> scalars, WriteKind write_kind) {
  const Visit visit(Visit::ForOp{});
  Recorder& own = recorder();
  const bool at_once = settings().mode.number() == kEager && own.whole_steps == 0 &&
                       signature->background == Signature::Call::None;
  Lock lock(queue_.mutex);
  if (own.policy.should_launch_before(*signature, own.trace) && own.whole_steps == 0) {
    own.trace.early = true;
    cut(lock, own, "an early launch");
    queue_.wake();
  }
  for (size_t i = 0; !open_calls_.empty() && i < arguments.size(); ++i) {
    end_calls(lock, *arguments[i].buffer, signature->operands[i].written, own);
  }
  append(lock, own, std::move(signature), arguments, scalars, write_kind);
  if (!at_once) return;
  cut(lock, own, "the eager mode");
  queue_.wait_for(lock, queue_.launched());
  raise_unreported(*own.inbox);
}

void Engine::append(Lock& lock, Recorder& own, std::shared_ptr<const Signature> signature,
                    std::span<const Argument> arguments, std::span<const int64_t> scalars,
                    WriteKind write_kind) {
  if (!own.trace.slots.empty() && !arguments.empty() &&
      own.trace.slots[0].buffer->device != arguments[0].buffer->device) {
    cut(lock, own, "an op on another device");
    queue_.wake();
  }
  for (size_t i = 0; i < arguments.size();) {
    Recorder* other =
        Recorder::in_the_way(*arguments[i].buffer, signature->operands[i].written, &own);
    i = other == nullptr ? i + 1 : 0;
    if (other == nullptr) continue;
    cut_when_room(lock, *other, "another thread's use of its tensors");
    queue_.wake();
  }
  if (!signature->is_guard) ++stats().ops_recorded;
  own.add(std::move(signature), arguments, scalars, write_kind, Visit::site());
  if (own.policy.is_full(own.trace) && own.whole_steps == 0) {
    const uint64_t context = own.policy.context();
    cut(lock, own, "the limit on pending work");
    own.policy.cut_again_at(context);
    queue_.wake();
  }
}

std::shared_ptr<Buffer> Engine::make_guard(std::vector<Argument> sources) {
  if (sources.empty()) return nullptr;
  const std::shared_ptr<Buffer> guard(new Buffer(0, sources[0].buffer->device), release);
  auto signature = std::make_shared<GuardSignature>(std::ssize(sources));
  sources.push_back({guard.get(), 0});
  record(std::move(signature), sources, {});
  return guard;
}

std::shared_ptr<Buffer> Engine::set_guard(std::shared_ptr<Buffer> guard) {
  return std::exchange(recorder().guard, std::move(guard));
}

void Engine::record_call(std::shared_ptr<const Signature> start,
                         std::shared_ptr<const Signature> end, std::vector<Argument> arguments) {
  std::vector<BufferRef> buffers;
  for (const Argument& argument : arguments) buffers.push_back(share(*argument.buffer));
  arguments.push_back({&call_order_, 0});
  record(std::move(start), arguments, {});
  const Lock lock(queue_.mutex);
  open_calls_.add({std::move(end), std::move(buffers), std::move(arguments)});
}

void Engine::end_calls(Lock& lock, Buffer& buffer, bool writes, Recorder& own) {
  while (const auto call = open_calls_.blocking(buffer, writes)) {
    append(lock, own, call->end, call->arguments, {}, WriteKind::Visible);
    open_calls_.remove(call);
  }
}

void Engine::launch_calls(std::string_view cause, bool wait) {
  const Visit visit(cause);
  Recorder& own = recorder();
  Lock lock(queue_.mutex);
  while (Recorder* user = Recorder::in_the_way(call_order_, true))
    cut_when_room(lock, *user, cause);
  queue_.wake();
  if (!wait) return;
  queue_.wait_for(lock, call_order_.last_use);
  raise_unreported(*own.inbox);
}

void Engine::launch_calls_if_idle(std::chrono::milliseconds idle) {
  Lock lock(queue_.mutex);
  Recorder* user = Recorder::in_the_way(call_order_, true);
  const auto now = std::chrono::steady_clock::now();
  const int64_t progress =
      user == nullptr ? 0 : queue_.launched() << 32 | user->trace.records.size();
  if (progress == 0 || progress != idle_since_.first || !queue_.has_room()) {
    idle_since_ = {progress, now};
  } else if (now - idle_since_.second >= idle && user->whole_steps == 0 && !queue_.closed()) {
    cut(lock, *user, "a second's idleness with collectives pending");
    queue_.wake();
  }
}

void Engine::raise_unreported(Inbox& inbox) {
  while (!inbox.empty()) {
    const FailurePtr failure = std::move(inbox.front());
    inbox.erase(inbox.begin());
    if (!failure->is_raised()) failure->raise();
  }
}

void Engine::sync(bool wait) {
  const Visit visit("a sync");
  Recorder& own = recorder();
  Lock lock(queue_.mutex);
  cut(lock, own, "a sync");
  ++stats().syncs;
  if (wait || settings().sync_waits.number() != 0) queue_.wait_for(lock, queue_.launched());
  queue_.wake();
  raise_unreported(*own.inbox);
}

void Engine::wait() {
  const Visit visit("a wait");
  Recorder& own = recorder();
  Lock lock(queue_.mutex);
  queue_.wait_for(lock, queue_.launched());
  raise_unreported(*own.inbox);
}

void Engine::finish_all(std::string_view cause, bool calls_only) {
  const Visit visit(cause);
  Lock lock(queue_.mutex);
  // A recorder that goes on while this waits for room must not be cut again and again.
  for (Recorder* recorder : std::vector(recorders_)) {
    const auto is_due = [&] {
      return std::ranges::count(recorders_, recorder) > 0 && recorder->whole_steps == 0 &&
             (calls_only ? recorder->has_calls : !recorder->trace.records.empty());
    };
    while (is_due() && !queue_.has_room()) queue_.wait_for_room(lock);
    if (is_due()) cut(lock, *recorder, cause);
  }
  queue_.wait_for(lock, calls_only ? last_with_calls_ : queue_.launched());
}

std::shared_ptr<const Mark> Engine::mark() {
  Recorder& own = recorder();
  const Lock lock(queue_.mutex);
  if (own.trace.records.empty()) return std::make_shared<Mark>(Mark{nullptr, queue_.launched()});
  if (!own.mark) own.mark = std::make_shared<Mark>(Mark{&own});
  return own.mark;
}

Trace Engine::pending() {
  const Recorder& own = recorder();
  const Lock lock(queue_.mutex);
  return own.snapshot();
}

bool Engine::is_launched(const Mark& mark) {
  const Lock lock(queue_.mutex);
  return mark.pending_in == nullptr;
}

void Engine::launch(const Mark& mark, std::string_view cause) {
  const Visit visit(cause);
  Lock lock(queue_.mutex);
  while (mark.pending_in != nullptr) cut_when_room(lock, *mark.pending_in, cause);
  queue_.wake();
}

bool Engine::is_finished(const Mark& mark) {
  const Lock lock(queue_.mutex);
  return mark.pending_in == nullptr && queue_.finished() >= mark.ticket;
}

void Engine::wait_for(const Mark& mark) {
  const Visit visit("a wait");
  Lock lock(queue_.mutex);
  while (mark.pending_in != nullptr) queue_.wait_for(lock, queue_.launched() + 1);
  queue_.wait_for(lock, mark.ticket);
}

// Traces and programs hold on to tensors that the user has dropped, and back ends keep copies.
void Engine::give_memory(Lock& lock, Buffer& buffer, Recorder& own) {
  if (buffer.memory) return;
  // Under a limit, an upload must not take the room that earlier programs have yet to ask for.
  const int64_t limit = settings().memory_limit.number();
  if (limit != 0 && std::cmp_greater(device_allocator().usage().in_use + buffer.bytes, limit / 2)) {
    queue_.wait_for(lock, queue_.launched());
    if (buffer.memory) return;
  }
  try {
    buffer.memory = device_allocator().allocate(buffer.bytes);
  } catch (const OutOfMemory&) {
    if (own.whole_steps == 0) cut(lock, own, "a lack of memory");
    queue_.wait_for(lock, queue_.launched());
    queue_.release_memory(lock);
    if (!buffer.memory) buffer.memory = device_allocator().allocate(buffer.bytes);
  }
}

void Engine::acquire(std::span<const Access> accesses, std::string_view cause) {
  const Visit visit(cause);
  Recorder& own = recorder();
  Lock lock(queue_.mutex);
  faults::transfer.check();
  for (const auto& [buffer, writes] : accesses) end_calls(lock, *buffer, writes, own);
  for (size_t i = 0; i < accesses.size();) {
    Buffer& buffer = *accesses[i].buffer;
    Recorder* user = Recorder::in_the_way(buffer, accesses[i].writes);
    const Ticket ticket = accesses[i].writes ? buffer.last_use : buffer.last_write;
    if (user == nullptr && ticket <= queue_.finished()) {
      ++i;
      continue;
    }
    if (user == nullptr && accesses.size() == 1 && !accesses[i].writes) {
      if (queue_.wait_to_read(lock, buffer)) return;
    } else if (user == nullptr) {
      queue_.wait_for(lock, ticket);
    } else {
      cut_when_room(lock, *user, cause);
    }
    i = 0;
  }
  queue_.wake();
  for (const auto& [buffer, writes] : accesses) {
    if (buffer->status.raises_when_read()) buffer->status.failure->raise();
    is_remote() ? bring_to_host(*buffer, writes) : give_memory(lock, *buffer, own);
    if (writes) buffer->derived.reset();
    buffer->defined = true;
  }
}

void Engine::finish_writes(Buffer& buffer, std::string_view cause) {
  const Visit visit(cause);
  Lock lock(queue_.mutex);
  for (Recorder* writer = nullptr;
       (writer = Recorder::in_the_way(buffer, false)) != nullptr && writer->whole_steps == 0;) {
    cut_when_room(lock, *writer, cause);
  }
  queue_.wait_for(lock, buffer.last_write);
}

bool Engine::is_poisoned(const Buffer& buffer) {
  const Lock lock(queue_.mutex);
  return buffer.last_write <= queue_.finished() && buffer.status.is_poisoned();
}

bool Engine::initialise(Buffer& buffer, const std::function<void(char*)>& fill) {
  if (buffer.defined || buffer.pending) return false;
  faults::transfer.check();
  if (is_remote()) {
    buffer.memory = pinned_allocator().allocate(buffer.bytes);
  } else {
    Recorder& own = recorder();
    Lock lock(queue_.mutex);
    give_memory(lock, buffer, own);
  }
  ++stats().uploads;
  stats().bytes_uploaded += buffer.bytes;
  const Stopwatch watch(stats().upload_seconds);
  fill(buffer.memory.data());
  buffer.defined = true;
  return true;
}

void Engine::begin_step(bool whole) {
  Recorder& own = recorder();
  if (own.whole_steps == 0) sync(false);
  own.whole_steps += whole ? 1 : 0;
}

void Engine::end_step(bool whole) {
  Recorder& own = recorder();
  own.whole_steps -= whole ? 1 : 0;
  if (own.whole_steps == 0) sync(false);
}

void Engine::pause(bool paused) {
  const Lock lock(queue_.mutex);
  queue_.pause(paused);
}

void Engine::empty_cache() {
  Lock lock(queue_.mutex);
  queue_.release_memory(lock);
  device_allocator().empty_cache();
  pinned_allocator().empty_cache();
}

std::vector<std::string> Engine::close() {
  Lock lock(queue_.mutex);
  queue_.close(lock);
  std::vector<std::string> messages;
  for (const auto& inbox : inboxes_) {
    while (!inbox->empty()) {
      try {
        raise_unreported(*inbox);
      } catch (const std::exception& error) {
        messages.emplace_back(error.what());
      }
    }
  }
  return messages;
}

}  // namespace tarry::runtime
