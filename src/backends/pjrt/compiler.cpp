#include "backends/pjrt/compiler.h"

#include <algorithm>
#include <iostream>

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

std::shared_ptr<const Loaded> Compiler::executable_for(const std::string& text) {
  const auto program = std::make_shared<Loaded>();
  do {
    if (const auto* known = loaded_.find(text)) return *known;
  } while (!runtime::Executor::compile_off_stream([&] { *program = load_or_compile(text); }));
  return loaded_.insert(text, program, std::ssize(text) + kLeastCost, kMostTextBytes);
}

Loaded Compiler::load_or_compile(const std::string& text) const {
  if (dumps(kDumpKernels)) std::cerr << text;
  const Stopwatch watch(stats().compile_seconds);
  const runtime::Timed timed(runtime::Activity::Compile,
                             "by the plugin, one for each set of sizes");
  const auto compiling = runtime::listener().on_compile(std::ranges::count(text, '\n'));
  const DiskCache disk;
  const std::string key = client_.identity() + text;
  Loaded program;
  if (const auto saved = disk.load(key)) attempt([&] { program = client_.deserialise(*saved); });
  if (program) {
    ++stats().kernels_loaded;
    return program;
  }
  faults::compile.check();
  program = client_.compile(text);
  ++stats().kernels_compiled;
  attempt([&] { disk.store(key, client_.serialise(program)); });
  return program;
}

}  // namespace tarry::pjrt
