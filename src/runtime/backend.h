// The seam between the runtime and the hardware.
#pragma once

#include <functional>

#include "runtime/exec/error_propagation.h"
#include "runtime/trace/trace.h"

namespace tarry::runtime {

// What a running program needs to know of the threads that wait for it.
struct Signals {
  std::atomic<bool> cancelled = false;
  std::atomic<int> waiters = 0;
  // A buffer that someone wants to read. A back end may `deliver` it as soon as it is final and
  // sound, so that reading the loss does not wait for the backward pass.
  std::atomic<const Buffer*> wanted = nullptr;
  std::function<void(const Buffer*)> deliver;
};

// A program with its sizes filled in.
class Binding {
 public:
  virtual ~Binding() = default;
  // Gives memory to the buffers that lack it, and runs. A Check or Call that fails is told to
  // `propagation`, and the calls and conditional writes of the records that it skips do not happen.
  // Whatever is thrown fails all of the trace's records.
  virtual void run(const Trace& trace, ErrorPropagation& propagation,
                   const Signals& signals) const = 0;
};

class Executable {
 public:
  virtual ~Executable() = default;
  // `replayed` is what the program's tape gave for the sizes at hand.
  virtual std::unique_ptr<Binding> bind(std::span<const int64_t> replayed, int threads) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  // Called with the program's tape recording. It may add nodes to the graph.
  virtual std::unique_ptr<Executable> compile(ir::Graph& graph, int threads) = 0;
  // Drops what it keeps between programs.
  virtual void release_memory() = 0;
};

}  // namespace tarry::runtime
