#include "backends/pjrt/device.h"

#include <algorithm>

#include "backends/pjrt/compiler.h"
#include "backends/pjrt/stablehlo/module.h"
#include "backends/pjrt/stablehlo/primitives.h"
#include "backends/pjrt/transfers.h"
#include "runtime/exec/execution.h"
#include "runtime/trace/lower.h"

namespace tarry::pjrt {
namespace {

using ir::NodeId;
using runtime::Buffer;
using runtime::Execution;

struct PluginDevice : runtime::Device {
  PluginDevice(const Client& client, int index) : Device(index), client(client) {}

  std::unique_ptr<runtime::Executable> compile(ir::Graph& graph, int) override;
  bool supports(ir::Op op) const override { return can_translate(op); }
  char* map(Buffer& buffer, runtime::MapMode mode) override { return map_on_host(buffer, mode); }

  const Client& client;
  Compiler compiler{client};
};

struct PjrtExecutable : runtime::Executable {
  PjrtExecutable(PluginDevice& device, ir::Graph graph) : device(device), split(std::move(graph)) {}

  std::unique_ptr<runtime::Binding> bind(std::span<const int64_t> replayed, int) const override;

  PluginDevice& device;
  const SplitGraph split;
};

// One variant of a segment at one set of sizes. The compiler's cache owns its code.
struct Stage {
  Variant variant;
  Interface interface;
  std::weak_ptr<const Loaded> code;
};

// One launch of a program.
class Run {
 public:
  Run(const PjrtExecutable& executable, std::span<const int64_t> replayed, Execution& execution)
      : device_(executable.device),
        client_(device_.client),
        split_(executable.split),
        replayed_(replayed),
        execution_(execution) {}

  void on_device(const Interface& interface, const Loaded& code) {
    Transfers transfers(client_, device_.index);
    std::vector<PJRT_Buffer*> arguments;
    for (const Port& port : interface.inputs) {
      arguments.push_back(transfers.array_of(cell(port), port.dtype, port.count));
    }
    for (const auto& [numbers, dtype] : {std::pair{&interface.integers, ir::DType::I64},
                                         std::pair{&interface.reals, ir::DType::F64}}) {
      Words words;
      for (const auto& [value, is_scalar] : *numbers) {
        words.push_back(is_scalar ? execution_.arguments.scalars[value] : value);
      }
      if (!words.empty()) arguments.push_back(transfers.temporary(words, dtype));
    }
    ++stats().kernels_launched;
    std::vector<Array> results =
        client_.execute(code, arguments, interface.result_count(), device_.index);
    if (!interface.checks.empty()) report(interface.checks, results.back());
    for (size_t i = 0; i < interface.outputs.size(); ++i) {
      const Port& port = interface.outputs[i];
      note_write(port.cell);
      transfers.adopt(cell(port), std::move(results[i]), port.dtype, port.count);
    }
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
  void note_write(NodeId cell) {
    const int64_t slot = split_.slot_of(cell);
    has_overwritten =
        has_overwritten || (slot >= 0 && execution_.bound.program->dependences.slots[slot].defined);
  }

  Buffer& cell(NodeId id, int64_t bytes) {
    if (const int64_t slot = split_.slot_of(id); slot >= 0) return execution_.buffer(slot);
    return temporaries_.try_emplace(id, bytes, device_).first->second;
  }

  Buffer& cell(const Port& port) { return cell(port.cell, port.count * ir::size_of(port.dtype)); }

  void report(const std::vector<NodeId>& checks, const Array& array) {
    Words offenders(checks.size());
    client_.download(array.get(), offenders.data(), 8 * std::ssize(offenders));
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
  Execution& execution_;
  std::unordered_map<NodeId, Buffer> temporaries_;
};

class PjrtBinding : public runtime::Binding {
 public:
  PjrtBinding(const PjrtExecutable& executable, std::span<const int64_t> replayed)
      : executable_(executable),
        split_(executable.split),
        replayed_(replayed.begin(), replayed.end()),
        stages_(split_.segments.size()) {}

  void run(Execution& execution) const override {
    // Compile all segments before the first write. Only a failure can require another compile.
    std::vector<Ready> ready;
    for (size_t i = 0; i < stages_.size(); ++i) ready.push_back(prepare(i, execution));
    Run run(executable_, replayed_, execution);
    try {
      for (size_t i = 0; i < stages_.size(); ++i) {
        execution.check_cancelled();
        if (execution.has_failures()) ready[i] = prepare(i, execution);
        if (ready[i].code) run.on_device(ready[i].stage->interface, *ready[i].code);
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
  // Other launches may replace a stage, or evict its code, while this one waits for the compiler.
  struct Ready {
    std::shared_ptr<const Stage> stage;
    std::shared_ptr<const Loaded> code;  // null if the segment has nothing to do
  };

  Ready prepare(size_t i, const Execution& execution) const {
    execution.check_cancelled();
    const Segment& segment = split_.segments[i];
    Variant variant = Variant::of(split_, segment, execution.arguments.scalars);
    for (NodeId id = segment.begin; execution.has_failures() && id < segment.end; ++id) {
      const ir::Node& node = split_.graph[id];
      if (node.condition != 0 && execution.skips(node.record)) variant.skipped.push_back(id);
    }
    if (const auto& stage = stages_[i]; stage && stage->variant == variant) {
      auto code = stage->code.lock();
      if (code || stage->interface.result_count() == 0) return {stage, std::move(code)};
    }
    auto [text, interface] = to_stablehlo(split_, segment, replayed_, variant);
    auto code =
        interface.result_count() > 0 ? executable_.device.compiler.executable_for(text) : nullptr;
    stages_[i] = std::make_shared<Stage>(std::move(variant), std::move(interface), code);
    return {stages_[i], std::move(code)};
  }

  const PjrtExecutable& executable_;
  const SplitGraph& split_;
  const Words replayed_;
  mutable std::vector<std::shared_ptr<const Stage>> stages_;  // guarded by holding the device
};

std::unique_ptr<runtime::Binding> PjrtExecutable::bind(std::span<const int64_t> replayed,
                                                       int) const {
  return std::make_unique<PjrtBinding>(*this, replayed);
}

// Plugins compile for static shapes, so the real compile is deferred until the sizes are known.
std::unique_ptr<runtime::Executable> PluginDevice::compile(ir::Graph& graph, int) {
  return std::make_unique<PjrtExecutable>(*this, graph);
}

}  // namespace

Connection connect(const std::string& library_path, const Options& options, KeyValueStore* store) {
  const Client& client = *new Client(library_path, options, store);
  Connection connection{{}, client.device_kind()};
  for (int index = 0; index < client.device_count(); ++index)
    connection.devices.push_back(new PluginDevice(client, index));
  return connection;
}

std::string stablehlo_of(const runtime::Trace& trace) {
  Words structure, numbers, replayed;
  trace.describe(structure, numbers);
  ir::Tape tape;
  const SplitGraph split([&] {
    const ir::Tape::Recording recording(tape);
    return lower(trace, runtime::Conditions(runtime::Dependences(trace)), tape, numbers);
  }());
  tape.replay(numbers, replayed);
  std::string text;
  for (const Segment& segment : split.segments) {
    if (segment.begin > 0) text += "// ----- an op runs on the host here\n";
    text += to_stablehlo(split, segment, replayed, Variant::of(split, segment, trace.scalars)).text;
  }
  return text;
}

}  // namespace tarry::pjrt
