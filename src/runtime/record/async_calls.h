// Asynchronous calls, such as collectives. One record starts a call, and another waits for its end.
// The second is recorded only when something needs the call's buffers, so the work in between
// overlaps with the call, and a program never waits for more than eager would.
#pragma once

#include <chrono>

#include "runtime/record/recorder.h"

namespace tarry::runtime {

// Calls start in the order in which they are recorded, across all threads. To enforce that, their
// signatures have one operand more than `operands`: a shared token that they all write.
void record_async_call(std::shared_ptr<const Signature> start, std::shared_ptr<const Signature> end,
                       std::vector<BufferView> operands);

// Launches the trace that holds pending calls. With `wait`, returns once they have all started.
void launch_async_calls(Cause cause, bool wait);
// Call this periodically. It launches pending calls if their thread has been idle for `idle`.
void launch_async_calls_if_idle(std::chrono::milliseconds idle);

// These record the ends of the calls that must be over before the buffer is used, or the op runs.
void end_async_calls(Lock& lock, Recorder& own, const Buffer& buffer, bool writes);
void end_async_calls(Lock& lock, Recorder& own, const OpUse& op);

}  // namespace tarry::runtime
