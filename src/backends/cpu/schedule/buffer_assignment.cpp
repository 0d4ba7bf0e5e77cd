#include "backends/cpu/schedule/buffer_assignment.h"

#include <algorithm>

#include "ir/error.h"

namespace tarry::cpu {

using ir::kNone;
using ir::NodeId;
using ir::Op;

BufferAssignment::BufferAssignment(ir::Graph& graph, Plan& plan)
    : graph(graph),
      uses(graph),
      plan_(plan),
      locations_(graph.size()),
      value_in_(plan.storages.size(), kNone) {
  for (const ir::Node& node : graph.nodes) {
    state.push_back(node.is_rematerialized() || node.op == Op::Buffer ? State::Done
                                                                      : State::Pending);
  }
}

NodeId BufferAssignment::append(ir::Node node) {
  const NodeId id = graph.size();
  graph.nodes.push_back(std::move(node));
  uses.add(graph, id);
  state.push_back(State::Pending);
  locations_.emplace_back();
  return id;
}

NodeId BufferAssignment::awaited_by(const ir::Node& node) {
  for (; next_fallible_ <= node.after; ++next_fallible_) {
    if (graph[next_fallible_].may_fail() && !is_done(next_fallible_)) return next_fallible_;
  }
  return kNone;
}

int BufferAssignment::new_storage(NodeId id) {
  const ir::Node& node = graph[id];
  const int storage = new_scratch(ir::numel(node.shape) * ir::size_of(node.dtype));
  if (node.op == Op::Buffer) {
    plan_.storages[storage].slot = node.slot();
  } else {
    value_in_[storage] = id;
  }
  return storage;
}

int BufferAssignment::new_scratch(ir::Int bytes) {
  plan_.storages.push_back({ir::kScratchBuffer, bytes});
  value_in_.push_back(kNone);
  return static_cast<int>(value_in_.size()) - 1;
}

Access BufferAssignment::resolve(const ir::Value& edge) {
  const ir::Node& node = graph[edge.node];
  Access access{kNullStorage, edge.dtype, edge.window};
  if (node.is_version()) {
    std::optional<Access>& location = locations_[node.buffer];
    if (!location) location = {new_storage(node.buffer), ir::DType::Opaque, {}};
    access.storage = location->storage;
    if (location->dtype != ir::DType::Opaque)
      access.window = ir::compose(edge.window, location->window).value_or(ir::Window());
  } else if (node.op == Op::Param) {
    access.storage = kScalarStorage;
    access.window.offset = node.as<ir::ParamAttrs>().scalar;
  } else if (node.op == Op::Size) {
    access.window.offset = node.as<ir::SizeAttrs>().size;
  } else if (node.op != Op::Iota) {
    const std::optional<Access>& location = locations_[edge.node];
    auto window = location ? ir::compose(edge.window, location->window) : std::nullopt;
    if (!location || !window) ir::fail("a value has no location that its reader can use");
    access = {location->storage, edge.dtype, *std::move(window)};
  }
  return access;
}

bool BufferAssignment::is_unplaced(const ir::Value& edge) const {
  const ir::Node& node = graph[edge.node];
  return node.op == Op::Buffer && node.slot() == ir::kScratchBuffer && !locations_[edge.node];
}

void BufferAssignment::place_buffer(const ir::Value& edge, const ir::Axes& order) {
  const ir::Shape& strides = edge.window.strides;
  ir::Axes given = ir::stride_order(edge.window);
  std::erase_if(given, [&](int axis) { return strides[axis] == 0; });
  if (given == order || given.size() != order.size() || strides[given.back()] != 1) return;
  // The edge may be a slice, but its strides show the shape of the whole.
  ir::Shape whole(edge.rank(), 1);
  ir::Int outer = graph[edge.node].shape[0] / ir::size_of(edge.dtype);
  for (int axis : given) {
    if (outer % strides[axis] != 0) return;
    whole[axis] = outer / strides[axis];
    outer = strides[axis];
  }
  const ir::Window layout = ir::permuted(ir::laid_out(whole, order), given);
  for (NodeId version = edge.node; version != kNone; version = uses.overwriter[version]) {
    for (NodeId user : uses.users[version]) {
      for (const ir::Value& use : graph[user].inputs) {
        if (use.node == version && (use.dtype != edge.dtype || !ir::compose(use.window, layout)))
          return;
      }
    }
  }
  locations_[edge.node] = {new_storage(edge.node), edge.dtype, layout};
}

bool BufferAssignment::readers_accept(NodeId id, const ir::Window& layout) const {
  return std::ranges::all_of(uses.users[id], [&](NodeId user) {
    return state[user] != State::Pending ||
           std::ranges::all_of(graph[user].inputs, [&](const ir::Value& edge) {
             return edge.node != id || ir::compose(edge.window, layout).has_value();
           });
  });
}

void BufferAssignment::assign(NodeId id, Access location) {
  if (value_in_[location.storage] != kNone) value_in_[location.storage] = id;
  locations_[id] = std::move(location);
}

bool BufferAssignment::is_reusable(int storage, const Group& group) const {
  // An open user may belong to another group that is still growing, so membership is checked.
  const auto has_read = [&](NodeId user) {
    return is_done(user) || std::ranges::count(group.members, user, &Member::id) > 0;
  };
  const NodeId value = value_in_[storage];
  return value != kNone && is_done(value) && std::ranges::all_of(uses.users[value], has_read);
}

std::optional<Access> BufferAssignment::stored_location(NodeId update) {
  const ir::Node& node = graph[update];
  if (node.op != Op::Update || is_scatter(node) || !reads_each_once(graph, node.inputs[1]))
    return std::nullopt;
  const NodeId value = node.inputs[1].node;
  // Other ops may need the value although the one that stores it is skipped.
  const bool may_be_lost = uses.overwriter[update] != kNone ||
                           (node.condition != 0 && graph[value].record != node.record);
  if (may_be_lost && uses.users[value].size() > 1) return std::nullopt;
  Access location = resolve(node.inputs[0]);
  location.window = ir::permuted(location.window, ir::stride_order(node.inputs[1].window));
  return location;
}

Access BufferAssignment::place_result(NodeId id, const std::vector<int>& busy,
                                      std::vector<NodeId>& updates) {
  const ir::Window rows = ir::row_major(graph[id].shape);
  for (NodeId update : uses.users[id]) {
    if (graph[update].op != Op::Update || awaited_by(graph[update]) != kNone ||
        (!graph[update].whole && is_unplaced(graph[update].inputs[0])))
      continue;
    // Asking for the location fixes the buffer's layout, which its first write is to choose.
    const NodeId old = graph[update].inputs[0].node;
    const auto has_read = [&](NodeId reader) { return reader == update || is_done(reader); };
    if (!is_done(old) || !std::ranges::all_of(uses.users[old], has_read)) continue;
    std::optional<Access> location = stored_location(update);
    if (!location || std::ranges::count(busy, location->storage) > 0) continue;
    auto window = ir::compose(rows, location->window);
    if (!window || window->strides != rows.strides) continue;
    location->window = *std::move(window);
    state[update] = State::Done;
    updates.push_back(update);
    assign(id, *location);
    return *location;
  }
  const Access location{new_storage(id), graph[id].dtype, rows};
  assign(id, location);
  return location;
}

int64_t BufferAssignment::constant_slot(const ir::Value& edge) const {
  const ir::Node& node = graph[edge.node];
  constexpr size_t kManyUses = 16;
  const bool is_reused =
      uses.overwriter[edge.node] == kNone || uses.users[edge.node].size() >= kManyUses;
  return node.op == Op::Buffer && is_reused ? node.slot() : -1;
}

}  // namespace tarry::cpu
