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
      homes_(graph.size()),
      tenant_(plan.storages.size(), kNone) {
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
  homes_.emplace_back();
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
  const bool buffer = node.op == Op::Buffer;
  plan_.storages.push_back(
      {buffer ? node.slot() : ir::kScratchBuffer, ir::numel(node.shape) * ir::size_of(node.dtype)});
  tenant_.push_back(buffer ? kNone : id);
  return static_cast<int>(tenant_.size()) - 1;
}

Access BufferAssignment::resolve(const ir::Value& edge) {
  const ir::Node& node = graph[edge.node];
  Access access{kNullStorage, edge.dtype, edge.window};
  if (node.is_version()) {
    std::optional<Access>& home = homes_[node.buffer];
    if (!home) home = {new_storage(node.buffer), ir::DType::Opaque, {}};
    access.storage = home->storage;
    if (home->dtype != ir::DType::Opaque)
      access.window = ir::compose(edge.window, home->window).value_or(ir::Window());
  } else if (node.op == Op::Param) {
    access.storage = kScalarStorage;
    access.window.offset = node.as<ir::ParamAttrs>().scalar;
  } else if (node.op == Op::Size) {
    access.window.offset = node.as<ir::SizeAttrs>().size;
  } else if (node.op != Op::Iota) {
    const std::optional<Access>& home = homes_[edge.node];
    auto window = home ? ir::compose(edge.window, home->window) : std::nullopt;
    if (!home || !window) ir::fail("a value has no home that its reader can use");
    access = {home->storage, edge.dtype, *std::move(window)};
  }
  return access;
}

bool BufferAssignment::is_unplaced(const ir::Value& edge) const {
  const ir::Node& node = graph[edge.node];
  return node.op == Op::Buffer && node.slot() == ir::kScratchBuffer && !homes_[edge.node];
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
  homes_[edge.node] = {new_storage(edge.node), edge.dtype, layout};
}

bool BufferAssignment::suits_readers(NodeId id, const ir::Window& layout) const {
  return std::ranges::all_of(uses.users[id], [&](NodeId user) {
    return state[user] != State::Pending ||
           std::ranges::all_of(graph[user].inputs, [&](const ir::Value& edge) {
             return edge.node != id || ir::compose(edge.window, layout).has_value();
           });
  });
}

void BufferAssignment::settle(NodeId id, Access home) {
  if (tenant_[home.storage] != kNone) tenant_[home.storage] = id;
  homes_[id] = std::move(home);
}

bool BufferAssignment::is_spent(int storage, const Group& group) const {
  // Being open is not enough: a group may be scheduled while another one is still growing.
  const auto is_out_of_the_way = [&](NodeId user) {
    return is_done(user) || std::ranges::count(group.members, user, &Member::id) > 0;
  };
  const NodeId tenant = tenant_[storage];
  return tenant != kNone && is_done(tenant) &&
         std::ranges::all_of(uses.users[tenant], is_out_of_the_way);
}

std::optional<Access> BufferAssignment::home_through(NodeId update) {
  const ir::Node& node = graph[update];
  if (node.op != Op::Update || is_scatter(node) || !takes_all(graph, node.inputs[1]))
    return std::nullopt;
  const NodeId value = node.inputs[1].node;
  // Other ops may need the value although the one that stores it is skipped.
  const bool may_be_lost = uses.overwriter[update] != kNone ||
                           (node.condition != 0 && graph[value].record != node.record);
  if (may_be_lost && uses.users[value].size() > 1) return std::nullopt;
  Access home = resolve(node.inputs[0]);
  home.window = ir::permuted(home.window, ir::stride_order(node.inputs[1].window));
  return home;
}

Access BufferAssignment::place_result(NodeId id, const std::vector<int>& busy,
                                      std::vector<NodeId>& updates) {
  const ir::Window rows = ir::row_major(graph[id].shape);
  for (NodeId update : uses.users[id]) {
    if (graph[update].op != Op::Update || awaited_by(graph[update]) != kNone ||
        (!graph[update].whole && is_unplaced(graph[update].inputs[0])))
      continue;
    std::optional<Access> home = home_through(update);
    if (!home || std::ranges::count(busy, home->storage) > 0) continue;
    const NodeId old = graph[update].inputs[0].node;
    const auto is_out_of_the_way = [&](NodeId reader) {
      return reader == update || is_done(reader);
    };
    auto window = ir::compose(rows, home->window);
    if (!is_done(old) || !std::ranges::all_of(uses.users[old], is_out_of_the_way) || !window ||
        window->strides != rows.strides) {
      continue;
    }
    home->window = *std::move(window);
    state[update] = State::Done;
    updates.push_back(update);
    settle(id, *home);
    return *home;
  }
  const Access home{new_storage(id), graph[id].dtype, rows};
  settle(id, home);
  return home;
}

int64_t BufferAssignment::constant_slot(const ir::Value& edge) const {
  const ir::Node& node = graph[edge.node];
  constexpr size_t kManyUses = 16;
  const bool lasts =
      uses.overwriter[edge.node] == kNone || uses.users[edge.node].size() >= kManyUses;
  return node.op == Op::Buffer && lasts ? node.slot() : -1;
}

}  // namespace tarry::cpu
