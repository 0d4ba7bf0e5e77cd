#include "runtime/record/host_access.h"

#include "runtime/record/async_calls.h"
#include "runtime/record/capture.h"
#include "support/fault_injection.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

// If memory is short, frees what traces and launches keep alive, and the device's cached copies.
char* map_or_make_room(Lock& lock, Recorder& own, Buffer& buffer, MapMode mode) {
  Device& device = buffer.device;
  // Under a limit, an upload must not take the room that earlier programs have yet to ask for.
  const int64_t limit = settings().memory_limit.number();
  if (limit != 0 && !buffer.allocation &&
      std::cmp_greater(device.allocator.usage().in_use + buffer.bytes, limit / 2)) {
    wait_for(lock, unfinished_launches());
  }
  try {
    return device.map(buffer, mode);
  } catch (const OutOfMemory&) {
    if (own.whole_steps == 0) own.cut(lock, "a lack of memory");
    wait_for(lock, unfinished_launches());
    device.executor.release_memory(lock);
    return device.map(buffer, mode);
  }
}

}  // namespace

void acquire(std::span<HostAccess> accesses, Cause cause) {
  Capture::refuse(cause.text);
  const ApiScope scope(cause);
  Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  faults::transfer.check();
  for (const HostAccess& access : accesses)
    end_async_calls(lock, own, *access.buffer, access.writes);
  const bool is_one_read = accesses.size() == 1 && !accesses[0].writes;
  for (size_t i = 0; i < accesses.size();) {
    auto& [buffer, writes, data] = accesses[i];
    if (Recorder* recorder = Recorder::conflicting(*buffer, writes)) {
      recorder->cut_or_wait(lock, cause);
      i = 0;
    } else if (const Event event = blocking_event(*buffer, writes); !is_finished(event)) {
      Executor::wait(lock, event, is_one_read ? buffer : nullptr);
      // The buffer was delivered early. Skip its status, which the program has not updated yet.
      if (!is_finished(event)) return void(data = buffer->device.map(*buffer, MapMode::Read));
      i = 0;
    } else {
      ++i;
    }
  }
  Executor::wake_all();
  for (auto& [buffer, writes, data] : accesses) {
    if (buffer->status.raises_when_read()) buffer->status.failure->raise();
    data = map_or_make_room(lock, own, *buffer, writes ? MapMode::Write : MapMode::Read);
    buffer->defined = true;
  }
}

bool initialise(Buffer& buffer, const std::function<void(char*)>& fill) {
  if (buffer.defined || buffer.pending) return false;
  faults::transfer.check();
  Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  char* const data = map_or_make_room(lock, own, buffer, MapMode::Upload);
  lock.unlock();
  ++stats().uploads;
  stats().bytes_uploaded += buffer.bytes;
  const Stopwatch watch(stats().upload_seconds);
  fill(data);
  buffer.defined = true;
  return true;
}

void finish_writes(const Buffer& buffer, Cause cause) {
  const ApiScope scope(cause);
  Lock lock = lock_runtime();
  for (Recorder* writer = nullptr;
       (writer = Recorder::conflicting(buffer, false)) != nullptr && writer->whole_steps == 0;) {
    writer->cut_or_wait(lock, cause);
  }
  Executor::wait(lock, buffer.last_write);
}

bool is_poisoned(const Buffer& buffer) {
  const Lock lock = lock_runtime();
  return is_finished(buffer.last_write) && buffer.status.is_poisoned();
}

void empty_cache() {
  Lock lock = lock_runtime();
  for (Device* device : devices()) {
    device->executor.release_memory(lock);
    device->allocator.empty_cache();
  }
  pinned_allocator().empty_cache();
}

}  // namespace tarry::runtime
