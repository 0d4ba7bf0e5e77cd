#include "backends/pjrt/compiler.h"

#include <algorithm>
#include <iostream>
#include <numeric>

#include "runtime/exec/executor.h"
#include "support/disk_cache.h"
#include "support/fault_injection.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::pjrt {
namespace {

// Even a tiny executable maps pages of its own, and Linux limits a process's mappings.
constexpr int64_t kMostTextBytes = 64 << 20, kLeastCost = kMostTextBytes / 1024;

// Ignores errors: a plugin may lack serialisation or reject old data, which only costs a compile.
void attempt(const auto& action) {
  try {
    action();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

std::shared_ptr<const Compiled> Compiler::executable_for(const Module& module, const Target& target,
                                                         bool& is_new) {
  Partitioning partitioning{{}, target.has_shardy};
  if (target.partitions > 1) {
    partitioning.device_ids = client_.device_ids();
    for (const Port& port : module.interface.outputs)
      partitioning.open_results.push_back(!port.layout->sharding);
    partitioning.open_results.resize(module.interface.result_count());
  }
  const std::string options = compile_options(partitioning), key = options + module.text;
  const auto code = std::make_shared<Compiled>();
  do {
    if (const auto* known = loaded_.find(key)) return *known;
  } while (!runtime::Executor::compile_off_stream([&] {
    code->program = load_or_compile(module.text, options);
    if (target.partitions > 1) code->results = client_.tilings_of_results(code->program);
  }));
  // One sharding may stand for all results.
  if (code->results.size() == 1)
    code->results.resize(module.interface.result_count(), Tiling(code->results[0]));
  is_new = true;
  return loaded_.insert(key, code, std::ssize(key) + kLeastCost, kMostTextBytes);
}

Loaded Compiler::load_or_compile(const std::string& text, const std::string& options) const {
  if (dumps(kDumpKernels)) std::cerr << text;
  const Stopwatch watch(stats().compile_seconds);
  const runtime::Timed timed(runtime::Activity::Compile,
                             "by the plugin, one for each set of sizes");
  const auto compiling = runtime::listener().on_compile(std::ranges::count(text, '\n'));
  const DiskCache disk;
  const std::string key = client_.identity() + options + text;
  Loaded program;
  if (const auto saved = disk.load(key)) attempt([&] { program = client_.deserialise(*saved); });
  if (program) {
    ++stats().kernels_loaded;
    return program;
  }
  faults::compile.check();
  program = client_.compile(text, options);
  ++stats().kernels_compiled;
  attempt([&] { disk.store(key, client_.serialise(program)); });
  return program;
}

bool has_shardy(const Client& client) {
  const Target target{.partitions = client.device_count()};
  Dims devices(target.partitions);
  std::iota(devices.begin(), devices.end(), 0);
  Annotator annotator(target);
  Writer writer;
  const Tensor x = writer.argument(DType::F32, {target.partitions},
                                   annotator.attribute({{{target.partitions}, devices}, {{0}}}));
  const std::string text = writer.finish(annotator.declarations(), {{x + x}});
  bool splits = false;
  attempt([&] {
    const Loaded program =
        client.compile(text, compile_options({client.device_ids(), true, {true}}));
    splits = !client.tilings_of_results(program).at(0).devices.empty();
  });
  return splits;
}

}  // namespace tarry::pjrt
