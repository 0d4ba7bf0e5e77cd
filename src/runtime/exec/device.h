// A device: what a back end implements, and what the runtime keeps for each one.
#pragma once

#include "runtime/exec/executor.h"
#include "runtime/exec/program_cache.h"
#include "runtime/memory/allocator.h"

namespace tarry::runtime {

// What the host is going to do with a buffer.
enum class MapMode : uint8_t {
  Read,
  Write,
  Upload  // it gives the buffer its first contents, and keeps no address
};

class Device {
 public:
  explicit Device(int index) : index(index) {}
  virtual ~Device() = default;

  // A lowering declines if it needs an op that the device lacks.
  virtual bool supports(ir::Op) const { return true; }
  // Called off the stream, with the program's tape recording. It may add nodes to the graph.
  virtual std::unique_ptr<Executable> compile(ir::Graph& graph, int threads) = 0;
  // The address at which the host finds the buffer's contents. It stays valid for as long as the
  // allocation does. A program that only reads the buffer may be running meanwhile.
  virtual char* map(Buffer& buffer, MapMode mode) = 0;
  // Drops what it keeps between programs. No program is running.
  virtual void release_memory() {}

  const int index;
  Allocator allocator{Allocator::Kind::Device};
  ProgramCache programs{*this};
  Executor executor{*this};
};

// The devices of this process. They are chosen once, for its first tensor, and never destroyed.
void choose_devices(std::vector<Device*> devices);
// Empty until they are chosen.
std::span<Device* const> devices();

}  // namespace tarry::runtime
