// Records ops on the calling thread.
#pragma once

#include "runtime/record/recorder.h"

namespace tarry::runtime {

void record(OpUse op);
// The ops that `body` records are one call by the user, and no limit or early launch divides them.
void record_together(const std::function<void()>& body);

// Records a guard (see trace/guard.h) that is poisoned if one of these buffers is. Null if there
// are none.
std::shared_ptr<Buffer> make_guard(std::vector<BufferView> sources);
// The ops that this thread records from now on depend on the guard. Returns the previous one.
std::shared_ptr<Buffer> set_guard(std::shared_ptr<Buffer> guard);

// A copy of this thread's trace, as a cut would find it.
Trace pending_trace();

// A new buffer counts as held by a storage, until it is released.
Buffer* make_buffer(int64_t bytes, Device& device);
void release(Buffer* buffer);

}  // namespace tarry::runtime
