#include "backends/pjrt/executable.h"

#include <algorithm>

#include "backends/pjrt/transfers.h"
#include "runtime/exec/execution.h"

namespace tarry::pjrt {
namespace {

using ir::NodeId;
using runtime::Buffer;
using runtime::Execution;

struct PjrtExecutable : runtime::Executable {
  PjrtExecutable(PluginDevice& device, ir::Graph graph) : device(device), split(std::move(graph)) {}

  std::unique_ptr<runtime::Binding> bind(std::span<const int64_t> replayed, int) const override;

  PluginDevice& device;
  const SplitGraph split;
  mutable bool has_compiled = false;  // guarded by holding the device
};

// One module, ready to run. Other launches may evict its code while this one waits for the
// compiler.
struct Ready {
  std::shared_ptr<const Interface> interface = {};
  std::shared_ptr<const Compiled> code = {};  // null if it has nothing to do
};

// The host must know how a program's checks came out before it submits the next. If they can run
// ahead as a module of their own, it learns that while the device is busy with the rest.
struct Stage {
  Ready early_checks, whole;
};

// One launch of a program.
class Run {
 public:
  Run(const PjrtExecutable& executable, std::span<const int64_t> replayed, const Target& target,
      Execution& execution)
      : device_(executable.device),
        client_(device_.client),
        split_(executable.split),
        replayed_(replayed),
        partitions_(target.partitions),
        execution_(execution) {}

  void on_device(const Stage& stage) {
    if (!stage.whole.code) return;
    const Array early = stage.early_checks.code ? submit(stage.early_checks) : nullptr;
    const Array late = submit(stage.whole);
    if (late) report(stage.whole.interface->checks, early ? early : late);
  }

  void on_host(NodeId call) {
    const ir::Graph& graph = split_.graph;
    execution_.call(graph[call].record, [&](size_t operand, bool written) {
      const NodeId id = split_.cell_of(graph[call].inputs[operand].node);
      char* const data = map_on_host(cell(id, graph[id].shape[0].in(replayed_)),
                                     written ? runtime::MapMode::Write : runtime::MapMode::Read);
      if (written) note_write(id);
      return data;
    });
  }

  void forget(std::span<const NodeId> cells) {
    for (NodeId id : cells) temporaries_.erase(id);
  }

  bool has_overwritten = false;  // whether it has written a buffer that already had contents

 private:
  // Returns the offenders of its checks, if it has any.
  Array submit(const Ready& module) {
    const Interface& interface = *module.interface;
    Transfers transfers(client_, device_.index, partitions_);
    for (const Port& port : interface.inputs) transfers.pass(cell(port), port.layout);
    for (const auto& [numbers, dtype] : {std::pair{&interface.integers, ir::DType::I64},
                                         std::pair{&interface.reals, ir::DType::F64}}) {
      Words words;
      for (const auto& [value, is_scalar] : *numbers) {
        words.push_back(is_scalar ? execution_.arguments.scalars[value] : value);
      }
      if (!words.empty()) transfers.pass(words, dtype);
    }
    ++stats().kernels_launched;
    auto [results, events] = client_.execute(module.code->program, transfers.arguments(),
                                             interface.result_count(), device_.index);
    for (size_t i = 0; i < interface.outputs.size(); ++i) {
      const Port& port = interface.outputs[i];
      note_write(port.cell);
      transfers.adopt(cell(port), port.layout, std::move(results[i]));
    }
    execution_.finish_later([&client = client_, code = module.code,
                             ended = std::make_shared<std::vector<Event>>(std::move(events))] {
      for (const Event& event : *ended) client.await(event);
    });
    return interface.checks.empty() ? nullptr : std::move(results.back()[0]);
  }

  void note_write(NodeId cell) {
    const int64_t slot = split_.slot_of(cell);
    has_overwritten =
        has_overwritten || (slot >= 0 && execution_.bound.program->dependences.slots[slot].defined);
  }

  Buffer& cell(NodeId id, int64_t bytes) {
    if (const int64_t slot = split_.slot_of(id); slot >= 0) return execution_.buffer(slot);
    return temporaries_.try_emplace(id, bytes, device_).first->second;
  }

  Buffer& cell(const Port& port) {
    return cell(port.cell, count_of(port.layout->dims) * ir::size_of(port.layout->dtype));
  }

  void report(const std::vector<NodeId>& checks, const Array& array) {
    Words offenders(checks.size());
    client_.download(array.get(), 1, offenders.data(), 8 * std::ssize(offenders));
    for (size_t i = 0; i < checks.size(); ++i) {
      if (offenders[i] == ir::kPassed) continue;
      const ir::Node& node = split_.graph[checks[i]];
      const auto& check = node.as<ir::CheckAttrs>();
      execution_.fail(node.record, split_.graph.checks[check.check], offenders[i],
                      check.bound.in(replayed_));
    }
  }

  PluginDevice& device_;
  const Client& client_;
  const SplitGraph& split_;
  std::span<const int64_t> replayed_;
  int partitions_;
  Execution& execution_;
  std::unordered_map<NodeId, Buffer> temporaries_;
};

class PjrtBinding : public runtime::Binding {
 public:
  PjrtBinding(const PjrtExecutable& executable, std::span<const int64_t> replayed)
      : executable_(executable),
        split_(executable.split),
        replayed_(replayed.begin(), replayed.end()),
        cached_(split_.segments.size()) {}

  void run(Execution& execution) const override {
    const Target target = executable_.device.target();
    // Compile all segments before the first write. Only a failure can require another compile.
    std::vector<Stage> stages;
    Layouts layouts;
    for (size_t i = 0; i < cached_.size(); ++i)
      stages.push_back(prepare(i, target, layouts, execution));
    executable_.has_compiled = has_run_ = true;
    Run run(executable_, replayed_, target, execution);
    try {
      for (size_t i = 0; i < stages.size(); ++i) {
        execution.check_cancelled();
        if (execution.has_failures()) stages[i] = prepare(i, target, layouts, execution);
        run.on_device(stages[i]);
        const Segment& segment = split_.segments[i];
        if (segment.end < split_.graph.size()) run.on_host(segment.end);
        run.forget(segment.expiring);
      }
    } catch (runtime::OutOfMemory& error) {
      error.harmless = !run.has_overwritten;
      throw;
    }
  }

 private:
  // The layouts in which the segments that have been prepared leave their cells.
  using Layouts = std::unordered_map<NodeId, const Layout*>;
  // The compiler's cache owns the code.
  struct Translated {
    std::shared_ptr<const Interface> interface;
    std::weak_ptr<const Compiled> code;

    Ready lock() const { return {interface, code.lock()}; }
  };
  struct Cached {
    Variant variant;
    Translated early_checks, whole;
  };
  // One binding may serve several layers, whose tensors are split in different ways.
  static constexpr size_t kMostVariants = 4;

  Variant variant_of(const Segment& segment, const Target& target, const Layouts& layouts,
                     const Execution& execution) const {
    Variant variant = Variant::of(split_, segment, target, execution.arguments.scalars);
    for (NodeId id = segment.begin; execution.has_failures() && id < segment.end; ++id) {
      const ir::Node& node = split_.graph[id];
      if (node.condition != 0 && execution.skips(node.record)) variant.skipped.push_back(id);
    }
    for (NodeId cell : segment.cells) {
      const int64_t slot = split_.slot_of(cell);
      variant.layouts.push_back(layouts.contains(cell) ? layouts.at(cell)
                                : slot >= 0            ? layout_of(execution.buffer(slot))
                                                       : nullptr);
    }
    return variant;
  }

  Stage prepare(size_t i, const Target& target, Layouts& layouts, Execution& execution) const {
    execution.check_cancelled();
    const Segment& segment = split_.segments[i];
    const Stage stage =
        find_or_compile(i, variant_of(segment, target, layouts, execution), execution);
    if (i + 1 == cached_.size()) return stage;
    for (const auto* ports : {&stage.whole.interface->inputs, &stage.whole.interface->outputs}) {
      for (const Port& port : *ports) layouts[port.cell] = port.layout;
    }
    return stage;
  }

  Stage find_or_compile(size_t i, Variant variant, Execution& execution) const {
    const Segment& segment = split_.segments[i];
    if (const auto known = std::ranges::find(cached_[i], variant, &Cached::variant);
        known != cached_[i].end()) {
      Stage stage{known->early_checks.lock(), known->whole.lock()};
      if (stage.whole.code || stage.whole.interface->result_count() == 0) return stage;
      cached_[i].erase(known);
    }
    Stage stage{{}, compile(to_stablehlo(split_, segment, replayed_, variant), variant, execution)};
    if (segment.has_early_checks) {
      Variant settled = variant;
      for (const Port& port : stage.whole.interface->inputs)
        settled
            .layouts[std::ranges::lower_bound(segment.cells, port.cell) - segment.cells.begin()] =
            port.layout;
      stage.early_checks = compile(to_stablehlo(split_, segment, replayed_, settled, Part::Checks),
                                   variant, execution);
    }
    if (cached_[i].size() == kMostVariants) cached_[i].pop_front();
    cached_[i].push_back({std::move(variant),
                          {stage.early_checks.interface, stage.early_checks.code},
                          {stage.whole.interface, stage.whole.code}});
    return stage;
  }

  Ready compile(Module module, const Variant& variant, Execution& execution) const {
    std::shared_ptr<const Compiled> code;
    if (module.interface.result_count() > 0) {
      bool is_new = false;
      code = executable_.device.compiler.executable_for(module, variant.target, is_new);
      if (is_new && executable_.has_compiled && !has_run_) execution.has_specialised = true;
    }
    for (size_t i = 0; variant.target.partitions > 1 && i < module.interface.outputs.size(); ++i) {
      const Layout*& layout = module.interface.outputs[i].layout;
      if (layout->sharding) continue;
      layout = intern({layout->dtype, layout->dims,
                       sharding_for(code->results.at(i), std::ssize(layout->dims), module.meshes)});
    }
    return {std::make_shared<Interface>(std::move(module.interface)), std::move(code)};
  }

  const PjrtExecutable& executable_;
  const SplitGraph& split_;
  const Words replayed_;
  // These are guarded by holding the device.
  mutable std::vector<std::deque<Cached>> cached_;  // for each segment
  mutable bool has_run_ = false;
};

std::unique_ptr<runtime::Binding> PjrtExecutable::bind(std::span<const int64_t> replayed,
                                                       int) const {
  return std::make_unique<PjrtBinding>(*this, replayed);
}

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(PluginDevice& device, ir::Graph graph) {
  return std::make_unique<PjrtExecutable>(device, std::move(graph));
}

}  // namespace tarry::pjrt
