#include "runtime/record/sync.h"

#include <algorithm>

#include "support/settings.h"

namespace tarry::runtime {

void sync(bool wait) {
  const ApiScope scope("a sync");
  Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  own.cut(lock, "a sync");
  ++stats().syncs;
  if (wait || settings().sync_waits.number() != 0) wait_for(lock, unfinished_launches());
  Executor::wake_all();
  own.raise_failure();
}

void wait() {
  const ApiScope scope("a wait");
  const Recorder& own = Recorder::current();
  Lock lock = lock_runtime();
  wait_for(lock, unfinished_launches());
  own.raise_failure();
}

void finish_all(Cause cause, bool calls_only) {
  const ApiScope scope(cause);
  Lock lock = lock_runtime();
  // Cut each recorder only once, or a thread that keeps recording would keep this from returning.
  for (Recorder* recorder : std::vector(Recorder::all())) {
    while (std::ranges::count(Recorder::all(), recorder) > 0 && recorder->whole_steps == 0 &&
           (calls_only ? recorder->trace.has_calls : !recorder->trace.records.empty())) {
      recorder->cut_or_wait(lock, cause);
    }
  }
  std::vector<Event> events = unfinished_launches();
  for (Event& event : events) event = calls_only ? event.stream->newest_with_calls() : event;
  wait_for(lock, events);
  Executor::wake_all();
}

void begin_step(bool whole) {
  Recorder& own = Recorder::current();
  if (own.whole_steps == 0) sync(false);
  own.whole_steps += whole ? 1 : 0;
}

void end_step(bool whole) {
  Recorder& own = Recorder::current();
  own.whole_steps -= whole ? 1 : 0;
  if (own.whole_steps == 0) sync(false);
}

std::shared_ptr<Mark> make_mark() {
  Recorder& own = Recorder::current();
  const Lock lock = lock_runtime();
  if (own.trace.records.empty()) return std::make_shared<Mark>(nullptr, unfinished_launches());
  if (!own.mark) own.mark = std::make_shared<Mark>(&own);
  return own.mark;
}

bool is_launched(const Mark& mark) {
  const Lock lock = lock_runtime();
  return mark.pending_in == nullptr;
}

void launch(const Mark& mark, Cause cause) {
  const ApiScope scope(cause);
  Lock lock = lock_runtime();
  while (mark.pending_in != nullptr) mark.pending_in->cut_or_wait(lock, cause);
  Executor::wake_all();
}

bool is_finished(const Mark& mark) {
  const Lock lock = lock_runtime();
  return mark.pending_in == nullptr &&
         std::ranges::all_of(mark.events, [](Event event) { return is_finished(event); });
}

void wait_for(const Mark& mark) {
  const ApiScope scope("a wait");
  Lock lock = lock_runtime();
  while (mark.pending_in != nullptr) Executor::wait(lock, mark.pending_in->stream().oldest());
  wait_for(lock, mark.events);
}

std::vector<std::string> close() {
  Lock lock = lock_runtime();
  Executor::close(lock);
  return Recorder::take_unraised_messages();
}

}  // namespace tarry::runtime
