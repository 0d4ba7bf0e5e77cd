// Calls a graph of `torch.compile`. Sizes that are new go through its interpreter. Sizes that come
// again are captured, and from then on a call only copies the capture's records into the trace.
#pragma once

#include "support/lru.h"
#include "torch/device/capture.h"
#include "torch/replay/aten_graph.h"

namespace tarry::aten {

// Callers hold Python's lock, which guards the cache. They lose it whenever recording has to wait.
class CompiledGraph {
 public:
  // `repeatable` says that the records depend on nothing but the numbers and the tensors' layouts,
  // and that no result needs to be known to autograd as a view.
  CompiledGraph(AtenGraph graph, bool repeatable)
      : graph_(std::move(graph)), repeatable_(repeatable) {}

  std::vector<at::Tensor> call(std::span<const at::Tensor> tensors,
                               std::span<const c10::IValue> numbers);

 private:
  struct Inputs;
  struct Replay;

  std::vector<at::Tensor> observe(const Inputs& inputs, std::span<const c10::IValue> numbers);
  void remember(const Words& key, std::shared_ptr<const Replay> replay);

  AtenGraph graph_;
  bool repeatable_;
  Lru<Words, std::shared_ptr<const Replay>, WordsHash> replays_;  // null for sizes seen once
};

}  // namespace tarry::aten
