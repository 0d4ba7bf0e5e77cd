#include "backends/cpu/exec/executable.h"

#include <algorithm>
#include <iostream>

#include "backends/cpu/exec/allocation.h"
#include "backends/cpu/exec/arena.h"
#include "backends/cpu/exec/early_outputs.h"
#include "backends/cpu/exec/packed_weights.h"
#include "backends/cpu/machine/thread_pool.h"
#include "runtime/exec/executor.h"
#include "support/settings.h"

namespace tarry::cpu {
namespace {

using runtime::Allocator;
using runtime::Block;

class CpuExecutable : public runtime::Executable {
 public:
  CpuExecutable(Plan plan, const ir::Graph& graph, Allocator& allocator)
      : plan(std::move(plan)), early_outputs(this->plan, graph), allocator(allocator) {
    find_lifetimes();
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      const ir::Node& node = graph[id];
      if (node.condition != 0) conditional_writes[id] = {node.record, graph[node.buffer].slot()};
    }
  }

  std::unique_ptr<runtime::Binding> bind(std::span<const int64_t> replayed,
                                         int threads) const override;

  const Plan plan;
  const EarlyOutputs early_outputs;
  Allocator& allocator;
  std::vector<int64_t> outputs;  // the slots that it writes
  std::unordered_map<ir::NodeId, std::pair<int, int64_t>> conditional_writes;  // record and slot
  int64_t kernels = 0;

 private:
  struct LifetimeEdge {
    int time;  // 2 * step at the start of a lifetime, and 2 * step + 1 at its end
    int storage;
  };

  void find_lifetimes() {
    std::vector<int> first(plan.storages.size(), -1), last(plan.storages.size());
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      const Step& step = *plan.steps[index];
      kernels += step.is_kernel() ? 1 : 0;
      for (int storage : step.writes) {
        if (plan.storages[storage].slot != ir::kScratchBuffer)
          outputs.push_back(plan.storages[storage].slot);
      }
      for (const auto* storages : {&step.reads, &step.writes}) {
        for (int storage : *storages) {
          if (first[storage] < 0) first[storage] = 2 * index;
          last[storage] = 2 * index + 1;
        }
      }
    }
    for (int storage = kFirstStorage; storage < std::ssize(plan.storages); ++storage) {
      if (plan.storages[storage].slot != ir::kScratchBuffer || first[storage] < 0) continue;
      edges_.insert(edges_.end(), {{first[storage], storage}, {last[storage], storage}});
    }
    std::ranges::stable_sort(edges_, {}, &LifetimeEdge::time);
  }

  std::vector<LifetimeEdge> edges_;
};

class CpuBinding : public runtime::Binding {
 public:
  explicit CpuBinding(const CpuExecutable& executable) : executable_(executable) {}

  void run(runtime::Execution& execution) const override {
    const Plan& plan = executable_.plan;
    const auto allocate = [&](int64_t bytes, Allocator::Fit fit) {
      try {
        return executable_.allocator.allocate(bytes, fit);
      } catch (const runtime::OutOfMemory&) {
        drop_packed_weights();
        return executable_.allocator.allocate(bytes, fit);
      }
    };

    // Allocate the buffers first, because the arena may take any cached block that is large enough.
    for (const Storage& storage : plan.storages) {
      if (storage.slot == ir::kScratchBuffer) continue;
      runtime::Buffer& buffer = execution.buffer(storage.slot);
      if (!buffer.allocation)
        buffer.allocation =
            std::make_unique<Allocation>(allocate(buffer.bytes, Allocator::Fit::Tight));
    }
    // The arena holds the temporaries, the steps' scratch memory, and the table of addresses.
    const int64_t table = arena_bytes + round_up(scratch_bytes, 64);
    const Block arena = allocate(table + 8 * std::ssize(plan.storages), Allocator::Fit::Loose);
    const std::span storages(reinterpret_cast<char**>(arena.data() + table), plan.storages.size());
    for (size_t i = kFirstStorage; i < storages.size(); ++i) {
      const int64_t slot = plan.storages[i].slot;
      storages[i] = slot == ir::kScratchBuffer ? arena.data() + offsets[i]
                                               : address_of(execution.buffer(slot));
    }
    storages[kNullStorage] = nullptr;
    storages[kScalarStorage] =
        reinterpret_cast<char*>(const_cast<int64_t*>(execution.arguments.scalars.data()));
    const Context context{numbers.data(), storages.data(), arena.data() + arena_bytes, threads,
                          execution};
    stats().kernels_launched += executable_.kernels;
    count_program_run();
    spare_a_core(execution.waiters);
    EarlyOutputs::Request request;
    for (int index = 0; index < std::ssize(plan.steps) && !runtime::Executor::is_cancelled();
         ++index) {
      const Step& step = *plan.steps[index];
      if (execution.has_failures()) {
        for (const Step* part : step.parts()) run_after_failure(*part, context);
        continue;
      }
      executable_.early_outputs.serve(request, index, execution);
      execution.observer != nullptr ? run_observed(step, index, context) : step.run(context);
    }
    for (int64_t slot : executable_.outputs) allocation_of(execution.buffer(slot)).packed.reset();
    execution.check_cancelled();
  }

  std::vector<int64_t> numbers, offsets;
  int64_t arena_bytes = 0, scratch_bytes = 0;
  int threads = 1;

 private:
  // A fused kernel may mix skipped ops with valid ones. Kernels are safe on any data, so run it,
  // and restore the buffers that the skipped ops wrote. The backups are not device memory, so that
  // the memory limit cannot stop a program half way.
  void run_after_failure(const Step& step, const Context& context) const {
    std::vector<std::pair<char*, std::vector<char>>> saved;
    for (ir::NodeId update : step.updates) {
      const auto write = executable_.conditional_writes.find(update);
      if (write == executable_.conditional_writes.end()) continue;
      const auto [record, slot] = write->second;
      if (!context.execution.skips(record)) continue;
      const runtime::Buffer& buffer = context.execution.buffer(slot);
      char* const data = address_of(buffer);
      saved.emplace_back(data, std::vector(data, data + buffer.bytes));
    }
    step.run(context);
    for (const auto& [data, copy] : saved) std::ranges::copy(copy, data);
  }

  static void run_observed(const Step& step, int index, const Context& context) {
    const int64_t start = now();
    step.run(context);
    context.execution.observer->on_step({index, {start, now()}, step.records, step.is_call(), [&] {
                                           return step.describe(context.numbers);
                                         }});
  }

  const CpuExecutable& executable_;
};

std::unique_ptr<runtime::Binding> CpuExecutable::bind(std::span<const int64_t> replayed,
                                                      int threads) const {
  auto binding = std::make_unique<CpuBinding>(*this);
  binding->threads = std::min(threads, available_cores());
  binding->numbers.reserve(plan.numbers.all.size());
  for (ir::Int number : plan.numbers.all) binding->numbers.push_back(number.in(replayed));
  ArenaPlanner arena;
  binding->offsets.resize(plan.storages.size());
  for (const auto [time, storage] : edges_) {
    const int64_t bytes = plan.storages[storage].bytes.in(replayed);
    if (time % 2 == 0) {
      binding->offsets[storage] = arena.take(bytes);
    } else {
      arena.give_back(binding->offsets[storage], bytes);
    }
  }
  binding->arena_bytes = arena.size();
  const bool dump = dumps(kDumpPlan);
  for (const auto& step : plan.steps) {
    binding->scratch_bytes = std::max(
        binding->scratch_bytes, step->scratch_bytes(binding->numbers.data(), binding->threads));
    if (dump) std::cerr << step->describe(binding->numbers.data()) << '\n';
  }
  if (dump) std::cerr << "arena of " << arena.size() << " bytes\n";
  return binding;
}

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(Plan plan, const ir::Graph& graph,
                                                     Allocator& allocator) {
  return std::make_unique<CpuExecutable>(std::move(plan), graph, allocator);
}

}  // namespace tarry::cpu
