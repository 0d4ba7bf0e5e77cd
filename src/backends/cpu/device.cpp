#include "backends/cpu/device.h"

#include "backends/cpu/exec/executable.h"
#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/exec/packed_weights.h"
#include "backends/cpu/machine/topology.h"
#include "backends/cpu/schedule/schedule.h"
#include "support/host.h"

namespace tarry::cpu {
namespace {

bool has_kernel(ir::Op op) { return !ir::is_library(op) || LibraryTable::find(op) != nullptr; }

// Threads that fit into one node do best with its memory, which the first touch gives them.
void place_on_nodes(std::span<char> pages, bool is_new) {
  if (is_new && std::min(host().thread_count(), available_cores()) > topology().node_cores)
    interleave(pages);
}

class CpuDevice : public runtime::Device {
 public:
  CpuDevice() : Device(0, {.supports = has_kernel}) {
    if (topology().nodes > 1) allocator.set_observer(place_on_nodes);
  }

  std::unique_ptr<runtime::Executable> compile(ir::Graph& graph, int threads) override {
    Plan plan = schedule(graph, kernels_);
    kernels_.compile_requested(std::min(threads, available_cores()));
    return make_executable(std::move(plan), graph, allocator);
  }

  char* map(runtime::Buffer& buffer, runtime::MapMode mode) override {
    if (!buffer.allocation)
      buffer.allocation = std::make_unique<Allocation>(allocator.allocate(buffer.bytes));
    if (mode != runtime::MapMode::Read) allocation_of(buffer).packed.reset();
    return address_of(buffer);
  }

  void release_memory() override { drop_packed_weights(); }

 private:
  KernelCache kernels_;
};

}  // namespace

runtime::Device& device() {
  static auto* const instance = new CpuDevice();
  return *instance;
}

}  // namespace tarry::cpu
