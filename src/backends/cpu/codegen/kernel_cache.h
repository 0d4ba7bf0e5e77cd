// Machine code for kernels: from memory, from the disk, or newly compiled.
#pragma once

#include "backends/cpu/codegen/kernel.h"
#include "support/lru.h"
#include "support/words.h"

namespace tarry::cpu {

// It is not thread-safe.
class KernelCache {
 public:
  // The kernel cannot run before `compile_requested` has returned.
  std::shared_ptr<const Kernel> request(const KernelSpec& spec);
  // Generates and compiles the requested kernels in parallel, and links them.
  void compile_requested(int threads);

 private:
  struct Request {
    std::shared_ptr<Kernel> kernel;
    KernelSpec spec;
  };

  Lru<Words, std::shared_ptr<Kernel>, WordsHash> kernels_;
  std::vector<Request> requested_;
};

}  // namespace tarry::cpu
