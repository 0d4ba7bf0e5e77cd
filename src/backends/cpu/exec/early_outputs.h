// Hands a result to a waiting reader before the rest of its program has run.
#pragma once

#include "backends/cpu/exec/step.h"

namespace tarry::cpu {

class EarlyOutputs {
 public:
  // The buffer that a reader last asked for during one run.
  struct Request {
    const runtime::Buffer* buffer = nullptr;
    int64_t slot = -1;
    int due = kNever;  // the number of steps after which it is final
  };

  EarlyOutputs(const Plan& plan, const ir::Graph& graph);
  // Delivers the wanted buffer if it is final. Call it after `steps` steps have run without error.
  void serve(Request& request, int steps, const runtime::Execution& execution) const;

 private:
  static constexpr int kNever = INT32_MAX;

  std::vector<std::pair<int64_t, int>> due_;  // each output's slot, and when it is final
};

}  // namespace tarry::cpu
