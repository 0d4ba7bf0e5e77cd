// The `check` mode: compares a program's results with PyTorch's CPU kernels.
//
// Rounding errors accumulate over a step, so no single tolerance suits its final results. Instead
// the trace is replayed on copies, one op at a time, and each op is compared with its CPU kernel on
// the same inputs. The fused program must then agree with that replay, to within a multiple of how
// far the replay has drifted from a run on CPU kernels alone.
#pragma once

#include <map>

#include "runtime/exec/device.h"

namespace tarry::diagnostics {

class Checker {
 public:
  // Before the program runs: copies its inputs.
  Checker(const runtime::Trace& trace, runtime::Device& device);
  // After it has run. Throws an error that names the first op to differ.
  void verify();

 private:
  using Record = runtime::Record;
  using Bytes = std::vector<char>;
  // A slot's contents in the replay, and in the run on CPU kernels.
  struct Copies {
    Bytes replayed, eager;
    bool started = false;
    bool reproducible = true;  // it does not depend on a collective
  };
  using Memory = std::map<int64_t, Bytes>;  // by slot

  void replay(const Record& record);
  void run_on_device(const Record& record, Memory& memory) const;
  bool run_on_cpu(const Record& record, Memory& memory) const;
  void compare_op(const Record& record, const Memory& ours, const Memory& expected) const;
  void compare_results(int index) const;

  const runtime::Trace& trace_;
  runtime::Device& device_;
  std::vector<Copies> copies_;
};

}  // namespace tarry::diagnostics
