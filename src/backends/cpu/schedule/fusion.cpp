#include "backends/cpu/schedule/fusion.h"

#include <algorithm>

#include "backends/cpu/exec/loop_step.h"
#include "ir/passes/passes.h"

namespace tarry::cpu {
namespace {

using ir::kNone;
using ir::NodeId;
using ir::Op;
using ir::Shape;
using State = BufferAssignment::State;

constexpr size_t kMostMembers = 192;
// A kernel that reads more arrays exceeds the hardware prefetcher and the cache's associativity.
constexpr size_t kMostArrays = 24;
constexpr NodeId kNearby = 256;
constexpr int kMostSiblings = 8, kMostWaiting = 2, kMostScalars = 32, kReductionsOfAnOp = 4;
// A single row beyond this length is better divided between threads.
constexpr int64_t kLongestLoneRow = 32768;
// A vertical kernel keeps a cache line for each element of a row. If those lie a multiple of
// `kSetStride` apart, they compete for the ways of a few sets.
constexpr int64_t kCacheWays = 8, kSetStride = 256;
constexpr int64_t kLeastVerticalWidth = 16, kLeastVerticalElements = 32768;

bool moves_along_all(const Shape& strides) {
  return std::ranges::none_of(strides, [](ir::Int stride) { return stride == 0; });
}

int leading_axes(const ir::Node& node, const ir::Value& edge) {
  return edge.rank() - static_cast<int>(domain_of(node).size());
}

size_t operands_to_read(const ir::Graph& graph, const ir::Node& node) {
  if (!node.uniform || node.inputs.empty()) return node.op == Op::Const ? 0 : 1;
  size_t count = 0;
  for (const ir::Value& edge : node.inputs) count += operands_to_read(graph, graph[edge.node]);
  return count;
}

}  // namespace

const Member& Fusion::member_of(NodeId id) const {
  return *std::ranges::find(group_.members, id, &Member::id);
}

Shape Fusion::result_strides(const Member& member) const {
  return member.project(ir::row_major(graph_[member.id].shape));
}

std::vector<Shape> Fusion::memory_strides(const Member& member) {
  const ir::Node& node = graph_[member.id];
  std::vector<Shape> all;
  for (const ir::Value& edge : node.inputs) {
    if (assignment_.is_done(edge.node) && !graph_[edge.node].uniform) {
      all.push_back(member.project(assignment_.resolve(edge).window, leading_axes(node, edge)));
    }
  }
  return all;
}

bool Fusion::block_on(NodeId id) {
  if (blocker_ == kNone) blocker_ = id;
  return false;
}

// Undoes the change unless it succeeds.
bool Fusion::attempt(const std::function<bool()>& change) {
  const size_t members = group_.members.size();
  const int row_loops = group_.row_loops, vector_loops = group_.vector_loops;
  const Shape loops = group_.loops;
  blocker_ = kNone;
  if (change()) return true;
  for (; group_.members.size() > members; group_.members.pop_back()) {
    assignment_.state[group_.members.back().id] = State::Pending;
  }
  group_.restore_loops(loops);
  group_.row_loops = row_loops, group_.vector_loops = vector_loops;
  return false;
}

NodeId Fusion::start(NodeId seed) {
  Member first;
  group_ = Group(seed, domain_of(graph_[seed]), first);
  if (!attempt([&] { return add_member(first); })) return blocker_;
  order_loops();
  if (graph_[seed].op == Op::Reduce) classify_reduction(0);
  return kNone;
}

bool Fusion::add_member(std::optional<Member> member) {
  if (!member || group_.members.size() >= kMostMembers ||
      group_.rank() > static_cast<int>(kMostLoops))
    return false;
  // A member runs for every element, or once for each row.
  const auto idle = std::ranges::count(member->loop_axes, -1, &Member::LoopAxis::axis);
  const auto row = member->loop_axes.begin() + group_.first_row_loop();
  if (idle > 0 && (idle != group_.row_loops || std::any_of(row, row + idle, [](auto loop_axis) {
                     return loop_axis.axis >= 0;
                   }))) {
    return false;
  }
  const ir::Node& node = graph_[member->id];
  const size_t index = group_.members.size();
  member->operands = (index > 0 ? group_.members.back().operands : 0) +
                     (assignment_.uses.root[member->id] == member->id ? 1 : 0);
  for (const ir::Value& edge : node.inputs) {
    if (assignment_.is_done(edge.node))
      member->operands += operands_to_read(graph_, graph_[edge.node]);
  }
  if (index > 0 && member->operands > kMostOperands) return false;
  assignment_.state[member->id] = State::Open;
  group_.members.push_back(*std::move(member));
  if (const NodeId awaited = assignment_.awaited_by(node); awaited != kNone)
    return block_on(awaited);
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (!add_producer(index, input)) return block_on(node.inputs[input].node);
  }
  if (node.op == Op::Reduce && ordered_) return classify_reduction(index);
  return node.op != Op::Update || may_overwrite(index);
}

bool Fusion::add_producer(size_t member, size_t input) {
  const ir::Node& node = graph_[group_.members[member].id];
  const ir::Value& edge = node.inputs[input];
  if (assignment_.is_done(edge.node)) return true;
  if (needs_in_memory(node, input) || graph_[edge.node].is_version() || edge.window.offset != 0)
    return false;
  const Shape strides = group_.members[member].project(edge.window);
  if (assignment_.state[edge.node] == State::Open) {
    const Member& source = member_of(edge.node);
    return !source.is_outer_reduction && strides == result_strides(source);
  }
  return is_inlinable(graph_[edge.node]) &&
         add_member(group_.place(edge.node, ir::row_major(graph_[edge.node].shape), strides));
}

// Writing in place is safe if every other reader of the old version has run, or reads in this
// kernel just the element that is about to be written.
bool Fusion::may_overwrite(size_t member) {
  const Member& update = group_.members[member];
  const ir::Node& node = graph_[update.id];
  const ir::Value& target = node.inputs[0];
  for (NodeId id : assignment_.uses.users[target.node]) {
    if (id == update.id || assignment_.is_done(id)) continue;
    if (assignment_.state[id] == State::Pending) return block_on(id);
    for (const ir::Value& edge : graph_[id].inputs) {
      if (edge.node != target.node) continue;
      if (is_scatter(node)) return block_on(id);
      if (graph_[id].op == Op::Gather || edge.dtype != target.dtype ||
          edge.window.offset != target.window.offset ||
          member_of(id).project(edge.window) != update.project(target.window)) {
        return block_on(assignment_.is_done(node.inputs[1].node) ? id : node.inputs[1].node);
      }
    }
  }
  return true;
}

// The loop along which most arrays are contiguous becomes the innermost.
void Fusion::order_loops() {
  ordered_ = true;
  const ir::Node& seed = graph_[group_.members[0].id];
  // Of several writes to one element, the last must win.
  if (group_.rank() < 2 || (is_scatter(seed) && seed.combine == ir::Combine::Assign)) return;
  std::vector<Shape> arrays;
  std::vector<int> votes(group_.rank());
  for (const Member& member : group_.members) {
    const ir::Node& node = graph_[member.id];
    for (const ir::Value& edge : node.inputs) {
      if (!assignment_.is_done(edge.node) || graph_[edge.node].is_rematerialized() ||
          assignment_.is_unplaced(edge))
        continue;
      const int leading = leading_axes(node, edge);
      Shape strides = member.project(assignment_.resolve(edge).window, leading);
      const bool full = moves_along_all(strides);
      const auto unit = std::ranges::find(strides, ir::Int(1));
      if (unit != strides.end() && (full || leading > 0)) ++votes[unit - strides.begin()];
      if (full) arrays.push_back(std::move(strides));
    }
  }
  const int innermost =
      static_cast<int>(votes.rend() - std::max_element(votes.rbegin(), votes.rend())) - 1;
  const auto model = std::ranges::find_if(arrays, [&](const Shape& strides) {
    return votes[innermost] == 0 || strides[innermost] == 1;
  });
  ir::Axes order = ir::all_axes(group_.rank());
  if (model != arrays.end()) {
    order = ir::stride_order({group_.loops, *model, 0});
  } else {
    std::rotate(order.begin() + innermost, order.begin() + innermost + 1, order.end());
  }
  group_.reorder(order);
}

bool Fusion::may_have_rows(int row_loops, int vector_loops) const {
  if (group_.row_loops > 0)
    return row_loops == group_.row_loops && vector_loops == group_.vector_loops;
  const Shape& loops = group_.loops;
  if (vector_loops == 0) return row_loops < group_.rank() || ir::numel(loops) <= kLongestLoneRow;
  if (std::ranges::any_of(group_.members, &Member::is_outer_reduction)) return false;
  const auto end = loops.end() - vector_loops;
  const ir::Int length = ir::numel({end - row_loops, end}), width = ir::numel({end, loops.end()});
  const ir::Int longest =
      max(ir::Int(kCacheWays), kLongestVerticalRow * min(width % kSetStride, 1));
  // One comparison leaves one guard, so other programs still serve all their sizes.
  return min(min(longest - length, width - kLeastVerticalWidth),
             ir::numel(loops) - kLeastVerticalElements) >= 0;
}

// A reduction along the row loops is complete after each row, so its consumers can fuse with it.
// Any other is an outer reduction, which a vertical group refuses.
bool Fusion::classify_reduction(size_t member) {
  const Shape strides = result_strides(group_.members[member]);
  const int reduced = static_cast<int>(std::ranges::count(strides, ir::Int(0)));
  int after = 0;
  while (reduced > 0 && strides.end()[-1 - after] != 0) ++after;
  const int row_loops = group_.row_loops, vector_loops = group_.vector_loops;
  bool row = !group_.members[member].is_per_row() &&
             moves_along_all({strides.begin(), strides.end() - after - reduced}) &&
             may_have_rows(reduced, after);
  if (row) {
    group_.row_loops = reduced, group_.vector_loops = after;
    row = rows_are_one_loop();
  }
  if (!row) group_.row_loops = row_loops, group_.vector_loops = vector_loops;
  group_.members[member].is_outer_reduction = !row;
  return row || vector_loops == 0;
}

bool Fusion::rows_are_one_loop() {
  if (group_.row_loops < 2) return true;
  for (const Member& member : group_.members) {
    std::vector<Shape> arrays = memory_strides(member);
    arrays.push_back(result_strides(member));
    for (const Shape& strides : arrays) {
      for (int loop = group_.first_row_loop() + 1; loop < group_.end_of_row_loops(); ++loop) {
        if (strides[loop - 1] != strides[loop] * group_.loops[loop]) return false;
      }
    }
  }
  return true;
}

// Maps the node's axes to the loops through a member that it reads, or an array that both read.
std::optional<Member> Fusion::align_to_loops(NodeId id) {
  const ir::Node& node = graph_[id];
  const ir::Value* best = nullptr;
  Shape strides;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const ir::Value& edge = node.inputs[input];
    if (needs_in_memory(node, input) || graph_[edge.node].is_rematerialized()) continue;
    if (assignment_.state[edge.node] == State::Open) {
      best = &edge, strides = result_strides(member_of(edge.node));
    } else if (assignment_.is_done(edge.node)) {
      for (const Member& member : group_.members) {
        const ir::Node& sibling = graph_[member.id];
        const auto shared = std::ranges::find(sibling.inputs, edge.node, &ir::Value::node);
        if (shared == sibling.inputs.end() ||
            needs_in_memory(sibling, shared - sibling.inputs.begin()))
          continue;
        Shape seen = member.project(shared->window);
        if (!moves_along_all(seen) || shared->window.offset != edge.window.offset) continue;
        best = &edge, strides = std::move(seen);
        break;
      }
    }
    if (best != nullptr && moves_along_all(strides)) break;
  }
  return best != nullptr ? group_.place(id, best->window, std::move(strides)) : std::nullopt;
}

// Adds a consumer to the group, with every node between it and its root.
bool Fusion::add_consumer(NodeId id) {
  if (assignment_.state[id] != State::Pending) return true;
  if (!runs_in_loops(graph_[id]) || is_scatter(graph_[id]) || !add_member(align_to_loops(id)))
    return false;
  return assignment_.uses.root[id] == id ||
         std::ranges::all_of(assignment_.uses.users[id],
                             [&](NodeId user) { return add_consumer(user); });
}

// Computing a value early adds memory, unless it is a reduction or goes to a buffer of the trace.
bool Fusion::takes_memory(NodeId root) const {
  const auto has_buffer = [&](NodeId write) {
    return graph_[write].op == Op::Update &&
           graph_[graph_[write].buffer].slot() != ir::kScratchBuffer;
  };
  return graph_[root].op != Op::Reduce && !has_buffer(root) &&
         !(is_inlinable(graph_[root]) &&
           std::ranges::any_of(assignment_.uses.users[root], has_buffer));
}

void Fusion::add_candidates(const Member& member, std::set<NodeId>& candidates) const {
  const ir::Node& node = graph_[member.id];
  if (!member.is_outer_reduction && !node.is_version()) {
    candidates.insert(assignment_.uses.users[member.id].begin(),
                      assignment_.uses.users[member.id].end());
  }
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const ir::Value& edge = node.inputs[input];
    if (!assignment_.is_done(edge.node) || graph_[edge.node].is_rematerialized() ||
        needs_in_memory(node, input) || !moves_along_all(member.project(edge.window))) {
      continue;
    }
    const std::vector<NodeId>& readers = assignment_.uses.users[edge.node];
    const auto next = std::ranges::upper_bound(readers, member.id);
    candidates.insert(next, next + std::min<ptrdiff_t>(readers.end() - next, kMostSiblings));
  }
}

// It may wait for a few scalars, as an optimizer's step size does for the count of steps, or for
// a few indices.
bool Fusion::can_run_first(NodeId id, int& budget) const {
  return is_inlinable(graph_[id]) && assignment_.state[id] == State::Pending &&
         std::ranges::all_of(graph_[id].inputs, [&](const ir::Value& x) {
           return assignment_.is_done(x.node) ||
                  ((graph_[x.node].shape.empty() || !ir::is_float(x.dtype)) && --budget > 0 &&
                   can_run_first(x.node, budget));
         });
}

void Fusion::grow(const std::function<void(NodeId)>& schedule_alone) {
  if (is_scatter(graph_[group_.members[0].id])) return;
  const auto fits = [&] {
    std::vector<NodeId> arrays;
    for (const Member& member : group_.members) {
      const ir::Node& node = graph_[member.id];
      for (const ir::Value& edge : node.inputs) {
        if (!assignment_.is_done(edge.node)) continue;
        if (!graph_[edge.node].is_rematerialized() && std::ranges::count(arrays, edge.node) == 0)
          arrays.push_back(edge.node);
      }
    }
    return arrays.size() <= kMostArrays && rows_are_one_loop();
  };
  const auto is_ready = [&](NodeId id) {
    int budget = kMostScalars;
    return id != kNone && assignment_.uses.root[id] == id && can_run_first(id, budget);
  };
  const NodeId seed = group_.members[0].id;
  int waiting = 0;  // values that are made here, and needed only much later
  ir::Int waiting_bytes = 0;
  std::set<NodeId> candidates;
  for (size_t seen = 0; true;) {
    while (seen < group_.members.size()) add_candidates(group_.members[seen++], candidates);
    if (candidates.empty()) return;
    const NodeId id = candidates.extract(candidates.begin()).value();
    if (assignment_.state[id] != State::Pending) continue;
    const NodeId root = assignment_.uses.root[id];
    const bool costs = takes_memory(root);
    if (costs && root - seed >= kNearby) continue;
    // The iterations of a user's loop over one array must not all make their temporaries at once.
    const bool waits =
        costs && (assignment_.uses.next_library[seed] < root ||
                  assignment_.uses.barrier_after(seed, kReductionsOfAnOp + 1, root) < root);
    const ir::Node& made = graph_[root];
    const ir::DType dtype = made.op == Op::Update ? made.inputs[0].dtype : made.dtype;
    const ir::Int bytes = waits ? ir::numel(made.shape) * size_of(dtype) : 0;
    // A consumer may take the place of what it reads, but a sibling only adds memory.
    const bool consumes = std::ranges::any_of(graph_[id].inputs, [&](const ir::Value& x) {
      return assignment_.state[x.node] == State::Open;
    });
    if (waits && waiting >= (consumes ? kMostWaiting : 0) &&
        waiting_bytes + bytes > ir::kMostAddedBytes)
      continue;
    // The blocker may be a small op, such as the cast of a bias, that can simply run first.
    while (!attempt([&] { return add_consumer(id) && fits(); }) && is_ready(blocker_))
      schedule_alone(blocker_);
    if (waits && assignment_.state[id] == State::Open) ++waiting, waiting_bytes += bytes;
  }
}

}  // namespace tarry::cpu
