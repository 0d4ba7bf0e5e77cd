// Finds or makes the program for a trace. Hits compare whole keys, never only hashes.
#pragma once

#include "diagnostics/fingerprint.h"
#include "runtime/backend.h"
#include "support/lru.h"

namespace tarry::runtime {

struct Program {
  int64_t number;  // from 1, in the order of compiling
  TraceFingerprint outline;
  ir::Tape tape;
  std::unique_ptr<Executable> executable;
};

struct BoundProgram {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Binding> binding;
  std::vector<int> splits = {};  // if there are any, there is no program: see conditions.h
};

// For one thread at a time.
class ProgramCache {
 public:
  explicit ProgramCache(Backend& backend) : backend_(backend) {}

  BoundProgram prepare(const Trace& trace);
  void forget_bindings() { bindings_ = {}; }

 private:
  // Programs of one structure whose guards differ, the last one used first.
  using Variants = std::vector<std::shared_ptr<const Program>>;
  // It must not keep a program alive that has left the cache.
  struct Remembered {
    std::weak_ptr<const Program> program;
    std::shared_ptr<const Binding> binding;
    std::vector<int> splits = {};
  };

  std::shared_ptr<const Program> find_variant();
  std::shared_ptr<const Program> compile(const Trace& trace);
  Difference compare_with_nearest(const TraceFingerprint& outline) const;

  Backend& backend_;
  int64_t compiled_ = 0;
  Lru<Words, Variants, WordsHash> programs_;
  Lru<Words, Remembered, WordsHash> bindings_;
  Words key_, structure_, numbers_, replayed_;  // kept for their capacity
};

}  // namespace tarry::runtime
