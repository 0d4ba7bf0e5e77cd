#include "backends/cpu/schedule/nest_builder.h"

#include <algorithm>
#include <map>

namespace tarry::cpu {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Op;
using ir::Shape;

bool same_access(const Access& a, const Access& b) {
  return a.storage == b.storage && a.dtype == b.dtype && a.window.offset == b.window.offset &&
         a.window.strides == b.window.strides;
}

class NestBuilder {
 public:
  NestBuilder(const Group& group, BufferAssignment& assignment)
      : group_(group), assignment_(assignment), graph_(assignment.graph) {}

  LoopNest build() {
    std::vector<const Member*> members;
    members.reserve(group_.members.size());
    for (const Member& member : group_.members) members.push_back(&member);
    std::ranges::sort(members, {}, &Member::id);
    nest_.loops = group_.loops;
    nest_.whole_rows = group_.row_loops > 0;
    nest_.vertical = group_.vector_loops > 0;
    for (const Member* member : members) compute(*member);
    for (const Member* member : members) {
      if (!member->is_outer_reduction) keep_if_needed(*member);
    }
    for (const Member* member : members) {
      if (member->is_outer_reduction) add_outer_reduction(*member);
    }
    for (const Member* member : members)
      assignment_.state[member->id] = BufferAssignment::State::Done;
    merge_loops();
    return std::move(nest_);
  }

 private:
  int add(Instruction instruction) {
    nest_.code.push_back(std::move(instruction));
    return static_cast<int>(nest_.code.size()) - 1;
  }

  int add_operand(Access access) {
    nest_.operands.push_back(std::move(access));
    return static_cast<int>(nest_.operands.size()) - 1;
  }

  Access over_loops(const Member& member, const Access& access, int leading = 0) const {
    return {access.storage,
            access.dtype,
            {group_.loops, member.project(access.window, leading), access.window.offset}};
  }

  int load(Access access) {
    const Op op = access.storage == kNullStorage ? Op::Iota : Op::Buffer;
    const DType dtype = access.dtype;
    return add({.op = op, .dtype = dtype, .operand = add_operand(std::move(access))});
  }

  int rematerialize(NodeId id) {
    if (const auto known = computed_.find(id); known != computed_.end()) return known->second;
    const ir::Node& node = graph_[id];
    Instruction instruction{node.op, node.dtype};
    if (node.op == Op::Param || node.op == Op::Size) {
      Access access = assignment_.resolve({id, node.dtype, {}});
      access.window.strides.resize(group_.rank());
      return computed_[id] = load(std::move(access));
    }
    if (node.op == Op::Const) instruction.bits = node.as<ir::ConstAttrs>().bits;
    for (const ir::Value& input : node.inputs)
      instruction.args.push_back(rematerialize(input.node));
    return computed_[id] = add(std::move(instruction));
  }

  int read(const Member& member, const ir::Value& edge) {
    if (graph_[edge.node].uniform) return rematerialize(edge.node);
    if (!assignment_.is_done(edge.node)) return computed_.at(edge.node);
    Access access = over_loops(member, assignment_.resolve(edge));
    // Only reads of the same node are compared, because each comparison of sizes adds a guard.
    for (auto [it, end] = loads_.equal_range(edge.node); it != end; ++it) {
      if (same_access(access, nest_.operands[nest_.code[it->second].operand])) return it->second;
    }
    return loads_.emplace(edge.node, load(std::move(access)))->second;
  }

  void compute(const Member& member) {
    const ir::Node& node = graph_[member.id];
    Instruction instruction{.op = node.op, .dtype = node.dtype, .combine = node.combine};
    for (size_t i = needs_in_memory(node, 0) ? 1 : 0; i < node.inputs.size(); ++i) {
      instruction.args.push_back(read(member, node.inputs[i]));
    }
    if (needs_in_memory(node, 0)) {
      if (node.op == Op::Update && !is_scatter(node) && assignment_.is_unplaced(node.inputs[0])) {
        ir::Axes order;
        for (const auto [axis, step] : member.loop_axes) {
          if (axis >= 0 && std::ranges::count(order, axis) == 0) order.push_back(axis);
        }
        assignment_.place_buffer(node.inputs[0], order);
      }
      const Access array = assignment_.resolve(node.inputs[0]);
      const int indexed = array.window.rank() - static_cast<int>(node.shape.size());
      for (int axis = 0; axis < indexed; ++axis) {
        nest_.index_axes.push_back(array.window.sizes[axis]);
        nest_.index_axes.push_back(array.window.strides[axis] * ir::size_of(array.dtype));
      }
      instruction.dtype = array.dtype;
      instruction.operand = add_operand(over_loops(member, array, indexed));
    }
    add_record(nest_.records, node.record);
    if (node.op == Op::Update) nest_.updates.push_back(member.id);
    const bool passes_through = node.op == Op::Copy || member.is_outer_reduction;
    computed_[member.id] = passes_through ? instruction.args[0] : add(std::move(instruction));
  }

  // Chooses a dense layout in the order of the loops, unless a reader needs row-major order.
  // Returns the location's window and the strides for the loops.
  std::pair<ir::Window, Shape> choose_layout(const Member& member) const {
    const ir::Window own = ir::row_major(graph_[member.id].shape);
    const Shape numbering = member.project(own);
    ir::Window along_loops{group_.loops, numbering, 0};
    for (int loop = 0; loop < group_.rank(); ++loop) {
      if (numbering[loop] == 0) along_loops.sizes[loop] = 1;
    }
    const ir::Axes order = ir::stride_order(along_loops);
    along_loops = ir::row_major(along_loops.sizes);
    ir::Window location = ir::permuted(along_loops, order);
    if (assignment_.readers_accept(member.id, location))
      return {std::move(location), along_loops.strides};
    return {own, numbering};
  }

  // Finds an input to overwrite in place. Nothing else may need it, and it must be read with the
  // strides and element size that the result is written with.
  int reusable_storage(DType dtype, const Shape& strides) const {
    int best = -1;
    for (const auto& [node, instruction] : loads_) {
      const int storage = nest_.operands[nest_.code[instruction].operand].storage;
      const auto agrees = [&](const Instruction& inst) {
        if (inst.operand < 0 || nest_.operands[inst.operand].storage != storage) return true;
        const Access& access = nest_.operands[inst.operand];
        return inst.op == Op::Buffer && ir::size_of(access.dtype) == ir::size_of(dtype) &&
               access.window.offset == 0 && access.window.strides == strides;
      };
      if (storage > best && assignment_.is_reusable(storage, group_) &&
          std::ranges::all_of(nest_.code, agrees))
        best = storage;
    }
    return best;
  }

  void keep_if_needed(const Member& member) {
    const ir::Node& node = graph_[member.id];
    const std::vector<NodeId>& users = assignment_.uses.users[member.id];
    const auto is_pending = [&](NodeId user) {
      return assignment_.state[user] == BufferAssignment::State::Pending;
    };
    // A copy made for a library step has no user in the graph.
    if (node.is_version() || (!users.empty() && std::ranges::none_of(users, is_pending))) return;
    for (NodeId user : users) {
      const auto location = is_pending(user) ? std::nullopt : assignment_.stored_location(user);
      if (location && assignment_.readers_accept(member.id, location->window))
        return assignment_.assign(member.id, *location);
    }
    const ir::Window own = ir::row_major(node.shape);
    auto [window, strides] =
        users.empty() ? std::pair(own, member.project(own)) : choose_layout(member);
    int storage = reusable_storage(node.dtype, strides);
    if (storage < 0) storage = assignment_.new_storage(member.id);
    assignment_.assign(member.id, {storage, node.dtype, std::move(window)});
    const int operand = add_operand({storage, node.dtype, {group_.loops, std::move(strides), 0}});
    add({.op = Op::Update,
         .dtype = node.dtype,
         .args = {computed_.at(member.id)},
         .operand = operand});
  }

  void add_outer_reduction(const Member& member) {
    const ir::Node& node = graph_[member.id];
    auto [window, strides] = choose_layout(member);
    Access location;
    if (strides == member.project(ir::row_major(node.shape))) {
      std::vector<int> busy;
      busy.reserve(nest_.operands.size());
      for (const Access& operand : nest_.operands) busy.push_back(operand.storage);
      location = assignment_.place_result(member.id, busy, nest_.updates);
    } else {
      location = {assignment_.new_storage(member.id), node.dtype, std::move(window)};
      assignment_.assign(member.id, location);
    }
    const DType wide = ir::is_float(node.dtype) ? DType::F64 : DType::I64;
    int value = computed_.at(member.id);
    if (strides.back() == 0 && !member.is_per_row())
      value = add({.op = Op::Reduce, .dtype = wide, .args = {value}, .combine = node.combine});
    value = add({.op = Op::Cast, .dtype = wide, .args = {value}});
    const int operand =
        add_operand({location.storage, wide, {group_.loops, std::move(strides), 0}});
    add({.op = Op::Update,
         .dtype = wide,
         .args = {value},
         .operand = operand,
         .combine = node.combine});
    nest_.outer_reductions.push_back(
        {{operand}, node.combine, std::move(location), ir::numel(node.shape)});
  }

  // Applies one edit to the list of loops and to each operand's strides.
  template <typename Edit>
  void edit_loops(const Edit& edit) {
    edit(nest_.loops, true);
    for (Access& operand : nest_.operands) edit(operand.window.strides, false);
  }

  void make_rows_of(ptrdiff_t loop) {
    edit_loops([&](Shape& list, bool) {
      std::rotate(list.begin() + loop, list.begin() + loop + 1, list.end() - 1);
    });
  }

  void merge_loops() {
    int vector_loops = group_.vector_loops;
    for (int loop = group_.rank() - 1; loop > 0; --loop) {
      const ir::Int inner = nest_.loops[loop];
      if (loop == group_.first_row_loop() || loop == group_.end_of_row_loops() ||
          !std::ranges::all_of(nest_.operands, [&](const Access& operand) {
            return operand.window.strides[loop - 1] == operand.window.strides[loop] * inner;
          })) {
        continue;
      }
      nest_.loops[loop] *= nest_.loops[loop - 1];
      edit_loops([&](Shape& list, bool) { list.erase(list.begin() + loop - 1); });
      if (loop > group_.end_of_row_loops()) --vector_loops;
    }
    if (nest_.vertical) make_rows_of(std::ssize(nest_.loops) - vector_loops - 1);
    while (nest_.loops.size() < 2) {
      edit_loops([](Shape& list, bool extents) { list.insert(list.begin(), extents ? 1 : 0); });
    }
    if (!nest_.whole_rows && !is_scatter(graph_[group_.members[0].id])) tile_transposition();
    for (Access& operand : nest_.operands) operand.window.sizes = nest_.loops;
  }

  // If an operand is contiguous along an outer loop, that loop becomes the rows.
  void tile_transposition() {
    for (const Access& operand : nest_.operands) {
      const Shape& strides = operand.window.strides;
      if (operand.storage == kNullStorage || strides.back() <= 1) continue;
      const auto unit = std::ranges::find(strides, ir::Int(1)) - strides.begin();
      if (unit == std::ssize(strides)) continue;
      make_rows_of(unit);
      nest_.transposes = true;
      return;
    }
  }

  const Group& group_;
  BufferAssignment& assignment_;
  const ir::Graph& graph_;
  LoopNest nest_;
  std::map<NodeId, int> computed_;
  std::multimap<NodeId, int> loads_;
};

}  // namespace

LoopNest build_nest(const Group& group, BufferAssignment& assignment) {
  return NestBuilder(group, assignment).build();
}

std::optional<LoopNest> as_matrix_nest(LoopNest nest, const Access& matrix) {
  if (nest.whole_rows || nest.transposes || !nest.outer_reductions.empty() ||
      ir::numel(nest.loops) != ir::numel(matrix.window.sizes)) {
    return std::nullopt;
  }
  const ir::Window grid = ir::row_major(matrix.window.sizes);
  for (const Instruction& inst : nest.code) {
    if (inst.operand < 0) continue;
    Access& operand = nest.operands[inst.operand];
    operand.window = ir::make_window(nest.loops, operand.window.strides, operand.window.offset);
    auto window = ir::compose(grid, operand.window);
    if (!window || (inst.op == Op::Update && inst.args.size() > 1)) return std::nullopt;
    operand.window = *std::move(window);
    if (operand.storage == matrix.storage &&
        (inst.op == Op::Gather || !same_access(operand, matrix))) {
      return std::nullopt;
    }
  }
  nest.loops = matrix.window.sizes;
  return nest;
}

}  // namespace tarry::cpu
