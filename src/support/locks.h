// The process's locks. One handler takes them all before a fork, so that the child finds none held
// by a thread that it does not have, and nothing half changed.
#pragma once

#include <cstdint>
#include <mutex>

namespace tarry {

// A thread that holds one of these may take only those below it.
enum class Rank : uint8_t {
  Queue,  // with the threads' traces
  Generators,
  Signatures,
  PackedWeights,
  Residence,
  PinnedBlocks,
  Journals,
  DeviceAllocator,
  PinnedAllocator,
  Stats,
  Settings,
  Count
};

std::mutex& mutex_of(Rank rank);

// `settle` is called before a fork with the queue's lock held, which it may let go of for a while.
// `restart` is called in the child.
void on_fork(void (*settle)(std::unique_lock<std::mutex>& queue), void (*restart)());

}  // namespace tarry
