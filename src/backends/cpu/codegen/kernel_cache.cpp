#include "backends/cpu/codegen/kernel_cache.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/machine/thread_pool.h"
#include "support/disk_cache.h"
#include "support/fault_injection.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::cpu {
namespace {

constexpr int64_t kMostKernels = 4096;

Words key_of(const KernelSpec& spec) {
  const auto word = [](auto value) { return static_cast<int64_t>(value); };
  Words key = {spec.lanes, word(spec.offset_type), word(spec.vertical), std::ssize(spec.operands)};
  for (const KernelOperand& operand : spec.operands) {
    key.push_back(word(operand.repeats) << 33 | word(operand.packed) << 32 | operand.spacing << 24 |
                  word(operand.dtype) << 16 | word(operand.motion) << 8 |
                  word(operand.overwritten));
  }
  for (const Instruction& step : spec.code) {
    key.insert(key.end(), {std::ssize(step.args) << 24 | word(step.op) << 16 |
                               word(step.dtype) << 8 | word(step.combine),
                           step.operand, step.bits});
    key.insert(key.end(), step.args.begin(), step.args.end());
  }
  return key;
}

std::string object_for(const std::string& source, const DiskCache& disk) {
  if (dumps(kDumpKernels)) std::cerr << source;
  if (dumps(kDumpAssembly)) std::cerr << compile(source, Output::Assembly);
  faults::compile.check();
  const std::string key = jit_target() + "\n" + source;
  if (auto stored = disk.load(key)) {
    ++stats().kernels_loaded;
    return *std::move(stored);
  }
  std::string object = compile(source, Output::Object);
  ++stats().kernels_compiled;
  disk.store(key, object);
  return object;
}

}  // namespace

std::shared_ptr<const Kernel> KernelCache::request(const KernelSpec& spec) {
  const Words key = key_of(spec);
  if (const auto* known = kernels_.find(key)) {
    // A kernel without code is either queued for compilation, or has failed and is requested again.
    const auto is_it = [&](const Request& request) { return request.kernel == *known; };
    if ((*known)->function != nullptr || std::ranges::any_of(requested_, is_it)) return *known;
  }
  auto kernel = std::make_shared<Kernel>();
  requested_.push_back({kernel, spec});
  return kernels_.insert(key, kernel, 1, kMostKernels);
}

void KernelCache::compile_requested(int threads) {
  const std::vector<Request> requests = std::exchange(requested_, {});
  if (requests.empty()) return;
  const DiskCache disk;
  std::vector<std::string> objects(requests.size());
  std::vector<std::exception_ptr> errors(requests.size());
  const auto build = [&](int64_t i, int) {
    try {
      const KernelSource source = emit_kernel(requests[i].spec);
      requests[i].kernel->scratch_rows = source.scratch_rows;
      objects[i] = object_for(source.text, disk);
    } catch (...) {
      errors[i] = std::current_exception();
    }
  };
  const bool in_order = dumps(kDumpKernels) || dumps(kDumpAssembly);
  parallel_for(std::ssize(requests), in_order ? 1 : threads, build);
  for (size_t i = 0; i < requests.size(); ++i) {
    if (errors[i]) std::rethrow_exception(errors[i]);
    load_object(objects[i], *requests[i].kernel);
  }
}

}  // namespace tarry::cpu
