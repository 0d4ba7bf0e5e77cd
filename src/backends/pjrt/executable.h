// Runs a graph on a plugin's device. Plugins compile for static shapes, so the real compile waits
// for a launch.
#pragma once

#include "backends/pjrt/compiler.h"
#include "runtime/exec/device.h"

namespace tarry::pjrt {

struct PluginDevice : runtime::Device {
  PluginDevice(const Client& client, int index);

  std::unique_ptr<runtime::Executable> compile(ir::Graph& graph, int) override;
  char* map(runtime::Buffer& buffer, runtime::MapMode mode) override;
  std::optional<Memory> memory() const override;
  void partition() override;
  void shard(runtime::Buffer& buffer, const runtime::ShardedArray& array) override;
  runtime::ShardedArray sharding_of(runtime::Buffer& buffer) override;

  Target target() const;

  const Client& client;
  Compiler compiler{client};

 private:
  std::atomic<int> partitions_ = 1;
  std::atomic<bool> has_shardy_ = true;
};

std::unique_ptr<runtime::Executable> make_executable(PluginDevice& device, ir::Graph graph);

}  // namespace tarry::pjrt
