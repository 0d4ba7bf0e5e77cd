#include "backends/pjrt/backend.h"

#include <algorithm>

#include "backends/pjrt/compiler.h"
#include "backends/pjrt/stablehlo/module.h"
#include "backends/pjrt/transfers.h"
#include "support/stats.h"

namespace tarry::pjrt {
namespace {

using ir::NodeId;
using runtime::Buffer;
using runtime::ErrorPropagation;
using runtime::Trace;

struct PjrtExecutable : runtime::Executable {
  PjrtExecutable(const Client& client, Compiler& compiler, ir::Graph graph)
      : client(client), compiler(compiler), split(std::move(graph)) {}

  std::unique_ptr<runtime::Binding> bind(std::span<const int64_t> replayed, int) const override;

  const Client& client;
  Compiler& compiler;
  const SplitGraph split;
};

// One variant of a segment at one set of sizes. The compiler decides how long its code lives.
struct Stage {
  Variant variant;
  Interface interface;
  std::weak_ptr<const Loaded> code;
};

// One launch of a program.
class Run {
 public:
  Run(const PjrtExecutable& executable, std::span<const int64_t> replayed, const Trace& trace,
      ErrorPropagation& propagation)
      : client_(executable.client),
        split_(executable.split),
        replayed_(replayed),
        trace_(trace),
        propagation_(propagation),
        device_(trace.slots.empty() ? 0 : trace.slots[0].buffer->device) {}

  void on_device(const Interface& interface, const Loaded& code) {
    Transfers transfers(client_, device_);
    std::vector<PJRT_Buffer*> arguments;
    for (const Port& port : interface.inputs) {
      arguments.push_back(transfers.resident(cell(port), port.dtype, port.count));
    }
    for (const auto& [numbers, dtype] : {std::pair{&interface.integers, ir::DType::I64},
                                         std::pair{&interface.reals, ir::DType::F64}}) {
      Words words;
      for (const auto& [value, is_scalar] : *numbers) {
        words.push_back(is_scalar ? trace_.scalars[value] : value);
      }
      if (!words.empty()) arguments.push_back(transfers.temporary(words, dtype));
    }
    ++stats().kernels_launched;
    std::vector<Array> results =
        client_.execute(code, arguments, interface.result_count(), device_);
    if (!interface.checks.empty()) report(interface.checks, results.back());
    for (size_t i = 0; i < interface.outputs.size(); ++i) {
      const Port& port = interface.outputs[i];
      note_write(port.cell);
      transfers.adopt(cell(port), std::move(results[i]), port.dtype, port.count);
    }
  }

  void on_host(NodeId call) {
    const ir::Graph& graph = split_.graph;
    const runtime::Record& record = trace_.records[graph[call].as<ir::CallAttrs>().record];
    // A library kernel need not be safe on garbage.
    if (propagation_.skips(record)) return record.signature->skip();
    std::vector<char*> addresses;
    for (const ir::Value& input : graph[call].inputs) {
      const NodeId id = split_.cell_of(input.node);
      Buffer& buffer = cell(id, graph[id].shape[0].in(replayed_));
      const bool written = record.signature->operands[addresses.size()].written;
      runtime::bring_to_host(buffer, written);
      if (written) note_write(id);
      addresses.push_back(buffer.memory.data());
    }
    try {
      record.signature->call(addresses, trace_.operands.data() + record.first_operand,
                             trace_.scalars.data() + record.first_scalar, trace_.threads);
    } catch (...) {
      propagation_.fail(record, std::current_exception());
    }
  }

  void forget(std::span<const NodeId> cells) {
    for (NodeId id : cells) temporaries_.erase(id);
  }

  bool has_overwritten = false;  // a buffer that had contents before the program

 private:
  void note_write(NodeId cell) {
    const int64_t slot = split_.slot_of(cell);
    has_overwritten = has_overwritten || (slot >= 0 && trace_.slots[slot].defined);
  }

  Buffer& cell(NodeId id, int64_t bytes) {
    if (const int64_t slot = split_.slot_of(id); slot >= 0) return *trace_.slots[slot].buffer;
    return temporaries_.try_emplace(id, bytes, device_).first->second;
  }

  Buffer& cell(const Port& port) { return cell(port.cell, port.count * ir::size_of(port.dtype)); }

  void report(const std::vector<NodeId>& checks, const Array& array) {
    Words offenders(checks.size());
    client_.download(array.get(), offenders.data(), 8 * std::ssize(offenders));
    for (size_t i = 0; i < checks.size(); ++i) {
      if (offenders[i] == ir::kPassed) continue;
      const ir::Node& node = split_.graph[checks[i]];
      propagation_.fail(trace_.records[node.record],
                        runtime::error_of(split_.graph.checks[node.as<ir::CheckAttrs>().check], offenders[i],
                                          node.as<ir::CheckAttrs>().bound.in(replayed_)));
    }
  }

  const Client& client_;
  const SplitGraph& split_;
  std::span<const int64_t> replayed_;
  const Trace& trace_;
  ErrorPropagation& propagation_;
  const int device_;
  std::unordered_map<NodeId, Buffer> temporaries_;
};

class PjrtBinding : public runtime::Binding {
 public:
  PjrtBinding(const PjrtExecutable& executable, std::span<const int64_t> replayed)
      : executable_(executable),
        split_(executable.split),
        replayed_(replayed.begin(), replayed.end()),
        stages_(split_.segments.size()) {}

  void run(const Trace& trace, ErrorPropagation& propagation,
           const runtime::Signals& signals) const override {
    const auto check_cancelled = [&] {
      if (signals.cancelled) throw std::runtime_error("tarry: the program was cancelled at exit");
    };
    // Everything compiles before the first write. Only a failure can call for more.
    std::vector<std::shared_ptr<const Loaded>> code;
    for (size_t i = 0; i < stages_.size(); ++i) {
      check_cancelled();
      code.push_back(prepare(i, trace, propagation));
    }
    Run run(executable_, replayed_, trace, propagation);
    try {
      for (size_t i = 0; i < stages_.size(); ++i) {
        check_cancelled();
        if (propagation.any()) code[i] = prepare(i, trace, propagation);
        if (code[i]) run.on_device(stages_[i]->interface, *code[i]);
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
  // Null if the segment has nothing to do.
  std::shared_ptr<const Loaded> prepare(size_t i, const Trace& trace,
                                        const ErrorPropagation& propagation) const {
    const Segment& segment = split_.segments[i];
    Variant variant = Variant::of(split_, segment, trace.scalars);
    for (NodeId id = segment.begin; propagation.any() && id < segment.end; ++id) {
      const ir::Node& node = split_.graph[id];
      if (node.condition != 0 && propagation.skips(trace.records[node.record]))
        variant.skipped.push_back(id);
    }
    std::optional<Stage>& stage = stages_[i];
    if (stage && stage->variant == variant) {
      auto code = stage->code.lock();
      if (code || stage->interface.result_count() == 0) return code;
    }
    auto [text, interface] = to_stablehlo(split_, segment, replayed_, variant);
    auto code = interface.result_count() > 0 ? executable_.compiler.executable_for(text) : nullptr;
    stage = {std::move(variant), std::move(interface), code};
    return code;
  }

  const PjrtExecutable& executable_;
  const SplitGraph& split_;
  const Words replayed_;
  mutable std::vector<std::optional<Stage>> stages_;  // programs run one at a time
};

std::unique_ptr<runtime::Binding> PjrtExecutable::bind(std::span<const int64_t> replayed,
                                                       int) const {
  return std::make_unique<PjrtBinding>(*this, replayed);
}

struct PjrtBackend : runtime::Backend {
  PjrtBackend(const std::string& path, const Options& options, KeyValueStore* store)
      : client(path, options, store) {}

  // Plugins compile for fixed sizes, so the work has to wait for those.
  std::unique_ptr<runtime::Executable> compile(ir::Graph& graph, int) override {
    return std::make_unique<PjrtExecutable>(client, compiler, graph);
  }

  void release_memory() override {}

  const Client client;
  Compiler compiler{client};
};

}  // namespace

Connection connect(const std::string& library_path, const Options& options, KeyValueStore* store) {
  auto* backend = new PjrtBackend(library_path, options, store);
  return {{*backend, backend->client.device_count(), true}, backend->client.device_kind()};
}

std::string stablehlo_of(const Trace& trace) {
  Words structure, numbers, replayed;
  trace.describe(structure, numbers);
  ir::Tape tape;
  const SplitGraph split([&] {
    const ir::Tape::Recording recording(tape);
    return trace.lower(tape, numbers);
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
