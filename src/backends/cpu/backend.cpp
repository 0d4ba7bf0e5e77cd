#include "backends/cpu/backend.h"

#include <algorithm>
#include <iostream>

#include "backends/cpu/exec/arena.h"
#include "backends/cpu/exec/early_outputs.h"
#include "backends/cpu/exec/thread_pool.h"
#include "backends/cpu/gemm/packed_weights.h"
#include "backends/cpu/schedule/schedule.h"
#include "diagnostics/notes.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::cpu {
namespace {

using runtime::Allocator;
using runtime::Block;

constexpr int kFirstStorage = kNullStorage + 1;

int usable(int threads) { return std::min(threads, available_cores()); }

Block allocate(int64_t bytes, Allocator::Fit fit = Allocator::Fit::Tight) {
  try {
    return runtime::device_allocator().allocate(bytes, fit);
  } catch (const runtime::OutOfMemory&) {
    drop_packed_weights();
    return runtime::device_allocator().allocate(bytes, fit);
  }
}

class CpuExecutable : public runtime::Executable {
 public:
  CpuExecutable(Plan plan, const ir::Graph& graph)
      : plan(std::move(plan)), early_outputs(this->plan, graph) {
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
  std::unordered_map<ir::NodeId, std::pair<int, int64_t>> conditional_writes;  // record and slot
  int64_t kernels = 0;

 private:
  struct Event {
    int time;  // twice the step, and one more for a death
    int storage;
  };

  void find_lifetimes() {
    std::vector<int> birth(plan.storages.size(), -1), death(plan.storages.size());
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      const Step& step = *plan.steps[index];
      kernels += step.is_kernel() ? 1 : 0;
      for (const auto* storages : {&step.reads, &step.writes}) {
        for (int storage : *storages) {
          if (birth[storage] < 0) birth[storage] = 2 * index;
          death[storage] = 2 * index + 1;
        }
      }
    }
    for (int storage = kFirstStorage; storage < std::ssize(plan.storages); ++storage) {
      if (plan.storages[storage].slot != ir::kScratchBuffer || birth[storage] < 0) continue;
      events_.insert(events_.end(), {{birth[storage], storage}, {death[storage], storage}});
    }
    std::ranges::stable_sort(events_, {}, &Event::time);
  }

  std::vector<Event> events_;
};

class CpuBinding : public runtime::Binding {
 public:
  explicit CpuBinding(const CpuExecutable& executable) : executable_(executable) {}

  void run(const runtime::Trace& trace, runtime::ErrorPropagation& propagation,
           const runtime::Signals& signals) const override {
    const Plan& plan = executable_.plan;

    // The buffers first: the arena takes whatever large block is left.
    for (const Storage& storage : plan.storages) {
      if (storage.slot == ir::kScratchBuffer) continue;
      runtime::Buffer& buffer = *trace.slots[storage.slot].buffer;
      if (!buffer.memory) buffer.memory = allocate(buffer.bytes);
    }
    // It holds the temporaries, the steps' scratch memory, and the table of all addresses.
    const int64_t table = arena_bytes + round_up(scratch_bytes, 64);
    const Block arena = allocate(table + 8 * std::ssize(plan.storages), Allocator::Fit::Loose);
    const std::span storages(reinterpret_cast<char**>(arena.data() + table), plan.storages.size());
    for (size_t i = kFirstStorage; i < storages.size(); ++i) {
      const int64_t slot = plan.storages[i].slot;
      storages[i] = slot == ir::kScratchBuffer ? arena.data() + offsets[i]
                                               : trace.slots[slot].buffer->memory.data();
    }
    storages[kNullStorage] = nullptr;
    storages[kScalarStorage] = reinterpret_cast<char*>(const_cast<int64_t*>(trace.scalars.data()));
    const Context context{numbers.data(), storages.data(), arena.data() + arena_bytes,
                          threads,        trace,           propagation};
    stats().kernels_launched += executable_.kernels;
    const bool timed = runtime::RunNote::current() != nullptr || dumps(kDumpTimes);
    spare_a_core(trace.early ? &signals.waiters : nullptr);
    EarlyOutputs::Request request;
    for (const auto& step : plan.steps) {
      const auto index = static_cast<int>(&step - plan.steps.data());
      if (!propagation.any()) executable_.early_outputs.serve(request, index, trace, signals);
      if (signals.cancelled) throw std::runtime_error("tarry: the program was cancelled at exit");
      if (propagation.any()) {
        for (const Step* part : step->parts()) run_after_failure(*part, context);
      } else if (timed) {
        run_timed(*step, index, context);
      } else {
        step->run(context);
      }
    }
  }

  std::vector<int64_t> numbers, offsets;
  int64_t arena_bytes = 0, scratch_bytes = 0;
  int threads = 1;

 private:
  // A kernel may hold results of skipped ops and of sound ones at once. It is safe on any data, so
  // it runs, and the buffers that it should not have changed are put back. Their copies are not
  // device memory, whose limit must not stop a program half way.
  void run_after_failure(const Step& step, const Context& context) const {
    std::vector<std::pair<char*, std::vector<char>>> saved;
    for (ir::NodeId update : step.updates) {
      const auto write = executable_.conditional_writes.find(update);
      if (write == executable_.conditional_writes.end()) continue;
      const auto [record, slot] = write->second;
      if (!context.propagation.skips(context.trace.records[record])) continue;
      const runtime::Buffer& buffer = *context.trace.slots[slot].buffer;
      char* const data = buffer.memory.data();
      saved.emplace_back(data, std::vector(data, data + buffer.bytes));
    }
    step.run(context);
    for (const auto& [data, copy] : saved) std::ranges::copy(copy, data);
  }

  static void run_timed(const Step& step, int index, const Context& context) {
    const int64_t start = runtime::now();
    step.run(context);
    const runtime::Interval time{start, runtime::now()};
    const auto describe = [&] { return step.describe(context.numbers); };
    if (const auto* note = runtime::RunNote::current())
      note->step(index, time, step.records, describe);
    if (dumps(kDumpTimes)) {
      std::cerr << std::to_string(1e-3 * (time.end - start)) + " us  " + describe() + "\n";
    }
  }

  const CpuExecutable& executable_;
};

std::unique_ptr<runtime::Binding> CpuExecutable::bind(std::span<const int64_t> replayed,
                                                      int threads) const {
  auto binding = std::make_unique<CpuBinding>(*this);
  binding->threads = usable(threads);
  binding->numbers.reserve(plan.numbers.all.size());
  for (ir::Int number : plan.numbers.all) binding->numbers.push_back(number.in(replayed));
  ArenaPlanner arena;
  binding->offsets.resize(plan.storages.size());
  for (const auto [time, storage] : events_) {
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

class CpuBackend : public runtime::Backend {
 public:
  std::unique_ptr<runtime::Executable> compile(ir::Graph& graph, int threads) override {
    Plan plan = schedule(graph, kernels_);
    spare_a_core(nullptr);
    kernels_.compile_requested(usable(threads));
    return std::make_unique<CpuExecutable>(std::move(plan), graph);
  }

  void release_memory() override { drop_packed_weights(); }

 private:
  KernelCache kernels_;
};

}  // namespace

runtime::Backend& backend() {
  static auto* const instance = new CpuBackend();
  return *instance;
}

}  // namespace tarry::cpu
