#include "backends/cpu/exec/early_outputs.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace tarry::cpu {

// A kernel may be scheduled before the check on its inputs, so outputs wait for all earlier checks.
EarlyOutputs::EarlyOutputs(const Plan& plan, const ir::Graph& graph) {
  std::unordered_map<int64_t, int> written;
  std::vector<int> checked(graph.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = *plan.steps[index];
    for (int storage : step.writes) written[plan.storages[storage].slot] = index + 1;
    if (step.verdict() != ir::kNone) checked[step.verdict()] = index + 1;
  }
  for (size_t id = 1; id < checked.size(); ++id)
    checked[id] = std::max(checked[id], checked[id - 1]);
  for (ir::NodeId output : graph.outputs) {
    const auto found = written.find(graph[graph[output].buffer].slot());
    if (found != written.end())
      due_.emplace_back(found->first, std::max(found->second, checked[output]));
  }
}

void EarlyOutputs::serve(Request& request, int steps, const runtime::Execution& execution) const {
  const runtime::Buffer* wanted = execution.wanted();
  if (wanted == nullptr) return;
  if (std::exchange(request.buffer, wanted) != wanted) {
    const auto found = std::ranges::find(
        due_, wanted, [&](const auto& due) { return &execution.buffer(due.first); });
    request.due = found == due_.end() ? kNever : found->second;
    request.slot = found == due_.end() ? -1 : found->first;
  }
  if (steps < request.due) return;
  request.due = kNever;
  execution.deliver(request.slot);
}

}  // namespace tarry::cpu
