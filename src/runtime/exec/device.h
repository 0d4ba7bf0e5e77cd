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
  Upload  // the host initialises the buffer, and does not keep the pointer
};

class Device {
 public:
  explicit Device(int index) : index(index) {}
  virtual ~Device() = default;

  // A lowering declines if it needs an op that the device lacks.
  virtual bool supports(ir::Op) const { return true; }
  // Called off the stream, with the program's tape recording. It may add nodes to the graph.
  virtual std::unique_ptr<Executable> compile(ir::Graph& graph, int threads) = 0;
  // Returns a host pointer to the buffer's contents, which is valid for as long as the allocation
  // is. A program that only reads the buffer may be running at the same time.
  virtual char* map(Buffer& buffer, MapMode mode) = 0;
  // Frees memory that is cached between programs. It is never called while a program runs.
  virtual void release_memory() {}

  const int index;
  Allocator allocator{Allocator::Kind::Device};
  ProgramCache programs{*this};
  Executor executor{*this};
};

// Sets this process's devices. They are chosen once, at the first tensor, and never destroyed.
void choose_devices(std::vector<Device*> devices);
// Empty until they are chosen.
std::span<Device* const> devices();

}  // namespace tarry::runtime
