// A device: what a back end implements, and what the runtime keeps for each one.
#pragma once

#include "ir/features.h"
#include "ir/sharding.h"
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

// How a buffer is split, if it is seen as a row-major array.
struct ShardedArray {
  ir::DType dtype = ir::DType::Opaque;
  Words sizes = {};
  ir::Sharding sharding = {};
};

class Device {
 public:
  struct Memory {
    int64_t free, total;
  };

  Device(int index, ir::Features features) : index(index), features(features) {}
  virtual ~Device() = default;

  // Called off the stream, with the program's tape recording. It may add nodes to the graph.
  virtual std::unique_ptr<Executable> compile(ir::Graph& graph, int threads) = 0;
  // Returns a host pointer to the buffer's contents, which is valid for as long as the allocation
  // is. A program that only reads the buffer may be running at the same time.
  virtual char* map(Buffer& buffer, MapMode mode) = 0;
  // Frees memory that is cached between programs. It is never called while a program runs.
  virtual void release_memory() {}
  // Empty if its memory is the host's.
  virtual std::optional<Memory> memory() const { return std::nullopt; }

  // From now on its programs run on all of the process's devices, each on its part of the arrays.
  virtual void partition() {}
  // Neither changes any value. Both may be called while a program uses the buffer.
  virtual void shard(Buffer&, const ShardedArray&) {}
  virtual ShardedArray sharding_of(Buffer&) { return {}; }

  const int index;
  const ir::Features features;
  Allocator allocator{Allocator::Kind::Device};
  ProgramCache programs{*this};
  Executor executor{*this};
};

// Sets this process's devices. They are chosen once, at the first tensor, and never destroyed.
void choose_devices(std::vector<Device*> devices);
// Empty until they are chosen.
std::span<Device* const> devices();

}  // namespace tarry::runtime
