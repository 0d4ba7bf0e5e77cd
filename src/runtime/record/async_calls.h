// Calls that go on in the background, as collectives do. One record starts such a call, and another
// waits for its end. The second is held back until something needs the call's buffers, so all the
// work in between overlaps it, and no program ever waits for more than eager would.
#pragma once

#include <chrono>

#include "runtime/record/recorder.h"

namespace tarry::runtime {

// The calls start in the order in which they are recorded, by whichever threads. Their signatures
// have one operand more than `operands`: a written one that keeps this order.
void record_async_call(std::shared_ptr<const Signature> start, std::shared_ptr<const Signature> end,
                       std::vector<BufferView> operands);

// With `wait`, they have all started when it returns.
void launch_async_calls(Cause cause, bool wait);
// To be called now and then. It launches them if their thread has recorded nothing for that long.
void launch_async_calls_if_idle(std::chrono::milliseconds idle);

// These record the ends of the calls that must be over before the buffer is used, or the op runs.
void end_async_calls(Lock& lock, Recorder& own, const Buffer& buffer, bool writes);
void end_async_calls(Lock& lock, Recorder& own, const OpUse& op);

}  // namespace tarry::runtime
