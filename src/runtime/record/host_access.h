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
// Lets `fill` give a buffer its first contents, unless it has been used already.
bool initialise(Buffer& buffer, const std::function<void(char*)>& fill);

// Waits for the writes to the buffer, but for those of a whole step. It raises no failure.
void finish_writes(const Buffer& buffer, Cause cause);
// As far as is known without waiting.
bool is_poisoned(const Buffer& buffer);

// Gives back the memory that devices and allocators keep for later.
void empty_cache();

}  // namespace tarry::runtime
