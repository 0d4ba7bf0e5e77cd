// One run of a program, as its back end sees it. Ops are numbered as in the program's graph.
#pragma once

#include "runtime/exec/error_propagation.h"
#include "runtime/exec/instrumentation.h"

namespace tarry::runtime {

struct Execution {
  Buffer& buffer(int64_t slot) const { return *arguments.buffers[slot]; }
  // Throws if the process is exiting, and the program should stop.
  static void check_cancelled();

  bool has_failures() const { return propagation.any(); }
  bool skips(int op) const { return propagation.skips(in_launch(op)); }
  // Reports a failed Check node. `offender` is the invalid value, and never `ir::kPassed`.
  void fail(int op, const ir::CheckInfo& check, int64_t offender, int64_t limit);
  // Runs a Call node. `map` returns the host address of an operand's buffer.
  void call(int op, const std::function<char*(size_t operand, bool written)>& map);

  // The buffer that a thread is waiting to read, if any: see `Stream::wanted`.
  const Buffer* wanted() const;
  void deliver(int64_t slot) const;

  // For work that goes on after `Binding::run` has returned. `wait` blocks until it has ended, and
  // throws its error. The stream's next launch may start before that.
  void finish_later(std::function<void()> wait) const;

  int in_launch(int op) const { return launch_ops.empty() ? op : launch_ops[op]; }

  const BoundProgram& bound;
  const Arguments& arguments;
  ErrorPropagation& propagation;
  Stream* stream = nullptr;
  // Set for an early launch, which leaves a core to the recording thread until someone waits.
  const std::atomic<int>* waiters = nullptr;
  RunObserver* observer = nullptr;
  // Set if the launch is split into several programs: each op's index in the whole launch, and the
  // slots that a later program writes.
  std::span<const int> launch_ops = {}, unfinished_slots = {};
  bool has_specialised = false;  // see `Listener::on_specialised`
};

}  // namespace tarry::runtime
