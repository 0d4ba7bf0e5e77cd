// Hands a result to a waiting reader before the rest of its program has run.
#pragma once

#include "backends/cpu/exec/step.h"

namespace tarry::cpu {

class EarlyOutputs {
 public:
  // What one run knows of the buffer that was last asked for.
  struct Request {
    const runtime::Buffer* buffer = nullptr;
    int64_t slot = -1;
    int due = kNever;  // the number of steps after which it is final
  };

  EarlyOutputs(const Plan& plan, const ir::Graph& graph);
  // For after `steps` steps that met no failure.
  void serve(Request& request, int steps, const runtime::Execution& execution) const;

 private:
  static constexpr int kNever = INT32_MAX;

  std::vector<std::pair<int64_t, int>> due_;  // each output's slot, and the steps that it takes
};

}  // namespace tarry::cpu
