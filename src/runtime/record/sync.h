// Launches recorded work, and waits for it.
#pragma once

#include "runtime/record/recorder.h"

namespace tarry::runtime {

// Launches this thread's trace. Like `wait`, it raises any failure that is still unreported.
void sync(bool wait);
// Waits for what all threads have launched.
void wait();
// Finishes all threads' work, before a change to global state that it reads at run time. With
// `calls_only`, it finishes only the work that contains fallback ops. It raises no failure.
void finish_all(Cause cause, bool calls_only);

// Both sync, unless they are nested in a `whole` (full_graph) step, in which any cut throws.
void begin_step(bool whole);
void end_step(bool whole);

// The end of what this thread has recorded so far. Making a mark cuts nothing.
std::shared_ptr<Mark> make_mark();
bool is_launched(const Mark& mark);
void launch(const Mark& mark, Cause cause);
bool is_finished(const Mark& mark);
// Does not launch the marked work: it blocks until some other thread has, and the work is done.
void wait_for(const Mark& mark);

// For exit. Returns the messages of failures that were never raised.
std::vector<std::string> close();

}  // namespace tarry::runtime
