// A compiled program. It is a value: it refers to no trace and no buffer, and it runs on any
// buffers whose sizes pass its guards.
#pragma once

#include <optional>

#include "runtime/trace/conditions.h"

namespace tarry::runtime {

struct Execution;

// A back end's code for a program, with the sizes filled in.
class Binding {
 public:
  virtual ~Binding() = default;
  // Allocates the buffers that have no memory yet, and runs, omitting the conditional writes of the
  // ops that `execution` skips. An exception fails all of the program's ops.
  virtual void run(Execution& execution) const = 0;
  // The part of the device that it keeps busy. Below 1, it must be safe to run beside any other.
  virtual double load() const { return 1; }
};

// A back end's code for a program, for all sizes.
class Executable {
 public:
  virtual ~Executable() = default;
  // `replayed` holds the values of the program's tape for the current sizes.
  virtual std::unique_ptr<Binding> bind(std::span<const int64_t> replayed, int threads) const = 0;
};

struct Program {
  // An op that is not lowered: a fallback or a collective.
  struct CallSite {
    int op, first_scalar;
  };

  int64_t number = 0;       // from 1, in the order of compiling
  Dependences dependences;  // it has a slot for each buffer that the program takes
  std::vector<CallSite> calls;
  ir::Tape tape;
  std::unique_ptr<Executable> executable;
};

struct BoundProgram {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Binding> binding;
  int threads = 1;
};

// What a bound program runs on.
struct Arguments {
  // The callee is an argument because it has sizes of its own, and a collective has state too.
  struct Callee {
    std::shared_ptr<const Signature> signature;
    Words offsets;
  };

  std::vector<Buffer*> buffers;
  Words scalars = {};
  std::vector<Callee> callees = {};  // one for each of `Program::calls`
};

// Returns null if the trace must be split first. `splits` then lists the records to split before.
std::shared_ptr<const Program> compile(const Trace& trace, Device& device,
                                       std::vector<int>& splits);
// `numbers` are as in `Trace::describe`. Returns nullopt if a shape guard fails.
std::optional<BoundProgram> bind(const std::shared_ptr<const Program>& program,
                                 const Words& numbers, int threads);
// The trace must have the structure of the one that the program was compiled from.
Arguments arguments_of(const Trace& trace, const Program& program);

}  // namespace tarry::runtime
