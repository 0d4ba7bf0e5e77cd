#include "backends/pjrt/device.h"

#include "backends/pjrt/executable.h"
#include "backends/pjrt/transfers.h"
#include "runtime/trace/lower.h"

namespace tarry::pjrt {

PluginDevice::PluginDevice(const Client& client, int index)
    : Device(index, {.supports = can_translate,
                     .cheap_float64 = false,
                     .plain_depthwise = false,

                     .cheap_calls = false,
                     .packed_columns = 0}),
      client(client) {}

std::unique_ptr<runtime::Executable> PluginDevice::compile(ir::Graph& graph, int) {
  return make_executable(*this, graph);
}

char* PluginDevice::map(runtime::Buffer& buffer, runtime::MapMode mode) {
  return map_on_host(buffer, mode);
}

std::optional<runtime::Device::Memory> PluginDevice::memory() const {
  const auto usage = client.memory(index);
  if (!usage) return std::nullopt;
  return Memory{usage->limit - usage->in_use, usage->limit};
}

void PluginDevice::partition() {
  if (partitions_ == client.device_count()) return;
  has_shardy_ = has_shardy(client);
  partitions_ = client.device_count();
}

void PluginDevice::shard(runtime::Buffer& buffer, const runtime::ShardedArray& array) {
  if (partitions_ == 1) return;
  set_layout(buffer, intern({stored(array.dtype), array.sizes, array.sharding}));
}

runtime::ShardedArray PluginDevice::sharding_of(runtime::Buffer& buffer) {
  const Layout* layout = layout_of(buffer);
  if (layout == nullptr) return {};
  return {layout->dtype, layout->dims, layout->sharding};
}

Target PluginDevice::target() const {
  Target target = client.target();
  target.partitions = partitions_, target.has_shardy = has_shardy_;
  return target;
}

Connection connect(const std::string& library_path, const Options& options, KeyValueStore* store) {
  const Client& client = *new Client(library_path, options, store);
  Connection connection{{}, client.device_kind()};
  for (int index = 0; index < client.device_count(); ++index)
    connection.devices.push_back(new PluginDevice(client, index));
  runtime::pinned_allocator().set_observer(
      [&client](std::span<char> pages, bool obtained) { client.map_for_dma(pages, obtained); });
  return connection;
}

std::string stablehlo_of(const runtime::Trace& trace) {
  const auto* plugin =
      dynamic_cast<PluginDevice*>(trace.slots.empty() ? nullptr : &trace.slots[0].buffer->device);
  const Target target = plugin != nullptr ? plugin->target() : Target();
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
    text +=
        to_stablehlo(split, segment, replayed, Variant::of(split, segment, target, trace.scalars))
            .text;
  }
  return text;
}

}  // namespace tarry::pjrt
