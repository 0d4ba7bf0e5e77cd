// Lets the host read and write buffers, in order with the work that is recorded on them.
#pragma once

#include "runtime/exec/instrumentation.h"

namespace tarry::runtime {

struct HostAccess {
  Buffer* buffer;
  bool writes;
  char* data = nullptr;  // `acquire` sets it
};

// Finishes the work on these buffers, raises their failures, and maps them.
void acquire(std::span<HostAccess> accesses, Cause cause);
// Initialises the buffer with `fill`. Returns false instead if the buffer has already been used.
bool initialise(Buffer& buffer, const std::function<void(char*)>& fill);

// Waits for writes to the buffer, except those pending in a `full_graph` step. Raises no failure.
void finish_writes(const Buffer& buffer, Cause cause);
// Does not wait: returns false if the buffer's last write is unfinished.
bool is_poisoned(const Buffer& buffer);

// Gives back the memory that devices and allocators keep for later.
void empty_cache();

}  // namespace tarry::runtime
