// The process's locks, and its only fork handler. The handler takes all the locks, so that the
// child inherits no lock held by a missing thread, and no half-updated state.
#pragma once

#include <cstdint>
#include <mutex>

namespace tarry {

// The lock order: a thread that holds one of these may take only those listed after it.
enum class Rank : uint8_t {
  Runtime,  // recorders, streams and executors
  Generators,
  Signatures,
  Channels,
  PackedWeights,
  PluginAllocations,
  PluginLayouts,
  PinnedBlocks,
  CompileHistory,
  Journals,
  DeviceAllocator,
  PinnedAllocator,
  TargetMachines,
  Stats,
  Settings,
  Count
};

using Lock = std::unique_lock<std::mutex>;

std::mutex& mutex_of(Rank rank);

// Before a fork, `drain` runs with the runtime's lock held, which it may release for a while. Then
// the other hooks run. These functions return true, so that they can initialise a static.
bool drain_before_fork(void (*drain)(Lock& runtime));
bool before_fork(void (*hook)());
bool after_fork_in_child(void (*hook)());

}  // namespace tarry
