// Launches recorded work, and waits for it.
#pragma once

#include "runtime/record/recorder.h"

namespace tarry::runtime {

// Launches this thread's trace. Like `wait`, it raises a failure that nobody has seen yet.
void sync(bool wait);
// Waits for what all threads have launched.
void wait();
// Finishes all threads' work, before a change to some state that it reads when it runs. With
// `calls_only`, only the work that has a library's kernel in it. It raises no failure.
void finish_all(Cause cause, bool calls_only);

// Both sync, except within a `whole` step, where whatever else would cut this thread throws.
void begin_step(bool whole);
void end_step(bool whole);

// The end of what this thread has recorded so far. Making a mark cuts nothing.
std::shared_ptr<Mark> make_mark();
bool is_launched(const Mark& mark);
void launch(const Mark& mark, Cause cause);
bool is_finished(const Mark& mark);
// Waits for its launch too, which someone else must bring about.
void wait_for(const Mark& mark);

// For exit. Returns the messages of failures that were never raised.
std::vector<std::string> close();

}  // namespace tarry::runtime
