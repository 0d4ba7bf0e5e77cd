// A buffer's memory on the CPU.
#pragma once

#include "runtime/memory/allocator.h"
#include "runtime/memory/buffer.h"
#include "support/words.h"

namespace tarry::cpu {

// See exec/packed_weights.h.
struct PackedWeights {
  virtual ~PackedWeights() = default;
};

struct Allocation : runtime::Allocation {
  explicit Allocation(runtime::Block block) : block(std::move(block)) {}

  runtime::Block block;
  std::unique_ptr<PackedWeights> packed;  // dropped when the buffer is written
};

inline Allocation& allocation_of(const runtime::Buffer& buffer) {
  return static_cast<Allocation&>(*buffer.allocation);
}

inline char* address_of(const runtime::Buffer& buffer) {
  return allocation_of(buffer).block.data();
}

}  // namespace tarry::cpu
