#include "backends/cpu/exec/executable.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "backends/cpu/exec/allocation.h"
#include "backends/cpu/exec/arena.h"
#include "backends/cpu/exec/early_outputs.h"
#include "backends/cpu/exec/packed_weights.h"
#include "backends/cpu/exec/waves.h"
#include "backends/cpu/machine/topology.h"
#include "runtime/exec/executor.h"
#include "support/settings.h"

namespace tarry::cpu {
namespace {

using runtime::Allocator;
using runtime::Block;

class CpuExecutable : public runtime::Executable {
 public:
  CpuExecutable(Plan plan, const ir::Graph& graph, Allocator& allocator)
      : plan(std::move(plan)),
        early_outputs(this->plan, graph),
        allocator(allocator),
        independent_(find_independent_steps(this->plan)) {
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
  bool has_calls = false;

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
      has_calls = has_calls || step.is_call();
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
  std::vector<int> independent_;
};

class CpuBinding : public runtime::Binding {
 public:
  CpuBinding(const CpuExecutable& executable, std::vector<int64_t> numbers, Waves waves)
      : numbers(std::move(numbers)), waves(std::move(waves)), executable_(executable) {}

  // PyTorch's kernels have threads of their own, and a short program ends before another could
  // start.
  double load() const override {
    if (executable_.has_calls || waves.duration < 64 * kParallelWork) return 1;
    return waves.work / waves.duration / available_cores();
  }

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
    const int64_t table = arena_bytes + waves.scratch_bytes;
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
    const Context context{numbers.data(), storages.data(), arena.data() + arena_bytes, 1,
                          execution};
    stats().kernels_launched += executable_.kernels;
    const RunningProgram running;
    run_steps(context);
    for (int64_t slot : executable_.outputs) allocation_of(execution.buffer(slot)).packed.reset();
    execution.check_cancelled();
  }

  const std::vector<int64_t> numbers;
  const Waves waves;
  std::vector<int64_t> offsets;
  int64_t arena_bytes = 0;

 private:
  Context context_of(int index, Context shared) const {
    shared.scratch += waves.places[index].scratch;
    shared.threads = waves.places[index].threads;
    return shared;
  }

  void run_steps(const Context& shared) const {
    const auto& steps = executable_.plan.steps;
    const runtime::Execution& execution = shared.execution;
    std::vector<TimedRegion> timed;
    const PoolOptions options(execution.waiters, dumps(kDumpTasks) ? &timed : nullptr);
    const bool in_turn = execution.observer != nullptr || options.timed != nullptr;
    EarlyOutputs::Request request;
    for (int index = 0, count = 1; index < std::ssize(steps) && !runtime::Executor::is_cancelled();
         index += std::exchange(count, 1)) {
      const Step& step = *steps[index];
      if (execution.has_failures()) {
        for (const Step* part : step.parts()) run_after_failure(*part, context_of(index, shared));
        continue;
      }
      executable_.early_outputs.serve(request, index, execution);
      if (in_turn) {
        run_observed(index, context_of(index, shared), options.timed);
        continue;
      }
      count = waves.places[index].wave_end - index;
      parallel_for(count, count, [&](int64_t i, int) {
        steps[index + i]->run(context_of(index + static_cast<int>(i), shared));
      });
    }
  }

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

  void run_observed(int index, const Context& context, std::vector<TimedRegion>* timed) const {
    const Step& step = *executable_.plan.steps[index];
    const int64_t start = now();
    step.run(context);
    const Interval time{start, now()};
    const auto describe = [&] { return step.describe(context.numbers); };
    if (runtime::RunObserver* observer = context.execution.observer)
      observer->on_step({index, time, step.records, step.is_call(), describe});
    if (timed == nullptr) return;
    // The fields are the step, its nanoseconds, how many more steps its wave has, and for each
    // region the number of threads and the tasks' nanoseconds.
    std::string line = describe() + "\t" + std::to_string(time.end - time.begin) + "\t" +
                       std::to_string(waves.places[index].wave_end - index - 1);
    for (const TimedRegion& region : std::exchange(*timed, {})) {
      line += "\t" + std::to_string(region.threads);
      for (int64_t task : region.tasks) line += " " + std::to_string(task);
    }
    std::cerr << line + "\n";
  }

  const CpuExecutable& executable_;
};

std::unique_ptr<runtime::Binding> CpuExecutable::bind(std::span<const int64_t> replayed,
                                                      int threads) const {
  std::vector<int64_t> numbers;
  numbers.reserve(plan.numbers.all.size());
  for (ir::Int number : plan.numbers.all) numbers.push_back(number.in(replayed));
  Waves waves(plan, independent_, numbers.data(), std::min(threads, available_cores()));
  auto binding = std::make_unique<CpuBinding>(*this, std::move(numbers), std::move(waves));
  ArenaPlanner arena;
  binding->offsets.resize(plan.storages.size());
  // Memory is reused only once the wave that last needed it is over.
  std::vector<int> dead;
  for (int wave_end = 0; const auto [time, storage] : edges_) {
    if (time / 2 >= wave_end) {
      for (int old : dead)
        arena.give_back(binding->offsets[old], plan.storages[old].bytes.in(replayed));
      dead.clear();
      wave_end = binding->waves.places[time / 2].wave_end;
    }
    if (time % 2 == 0) {
      binding->offsets[storage] = arena.take(plan.storages[storage].bytes.in(replayed));
    } else {
      dead.push_back(storage);
    }
  }
  binding->arena_bytes = arena.size();
  if (dumps(kDumpPlan)) {
    for (const auto& step : plan.steps)
      std::cerr << step->describe(binding->numbers.data()) << '\n';
    std::cerr << "arena of " << arena.size() << " bytes\n";
  }
  return binding;
}

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(Plan plan, const ir::Graph& graph,
                                                     Allocator& allocator) {
  return std::make_unique<CpuExecutable>(std::move(plan), graph, allocator);
}

}  // namespace tarry::cpu
