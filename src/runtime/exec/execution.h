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
  // For a Check node whose offender is not `ir::kPassed`.
  void fail(int op, const ir::CheckInfo& check, int64_t offender, int64_t limit);
  // For a Call node. `map` gives the address of an operand's buffer, and is told if it is written.
  void call(int op, const std::function<char*(size_t operand, bool written)>& map);

  // The buffer that a thread is waiting to read, if any: see `Stream::wanted`.
  const Buffer* wanted() const;
  void deliver(int64_t slot) const;

  int in_launch(int op) const { return launch_ops.empty() ? op : launch_ops[op]; }

  const BoundProgram& bound;
  const Arguments& arguments;
  ErrorPropagation& propagation;
  Stream* stream = nullptr;
  // Set for an early launch, which leaves a core to the recording thread until someone waits.
  const std::atomic<int>* waiters = nullptr;
  RunObserver* observer = nullptr;
  // If the program is only a part of its launch: the launch's number for each op, and the slots
  // that a later part writes.
  std::span<const int> launch_ops = {}, unfinished_slots = {};
};

}  // namespace tarry::runtime
