// A fusion group: the nodes that share one loop nest, and how their axes map to its loops.
//
// Members may see the same elements under other shapes: permuted, split or merged. Loops are split
// until each moves along a single axis of every member.
#pragma once

#include <algorithm>
#include <optional>

#include "ir/graph.h"

namespace tarry::cpu {

struct Member {
  struct LoopAxis {
    int axis = -1;  // of the node's domain; -1 if the node does not vary along this loop
    ir::Int step = 0;
  };

  // Returns a stride for each loop, given a window whose last axes are the node's domain.
  ir::Shape project(const ir::Window& window, int leading_axes = 0) const;
  bool is_per_row() const { return std::ranges::count(loop_axes, -1, &LoopAxis::axis) > 0; }

  ir::NodeId id;
  std::vector<LoopAxis> loop_axes;  // one for each loop
  bool is_outer_reduction = false;  // a reduction whose result is complete only after the loops
  size_t operands = 0;  // an upper bound on the operands of it and the members before it
};

struct Group {
  // Starts with one loop for each axis of `domain`. It fills in `seed`, but does not add it.
  Group(ir::NodeId id, const ir::Shape& domain, Member& seed);
  Group() = default;

  // Maps a node's axes to the loops, so that `window` over the axes and `loop_strides` over the
  // loops address the same elements of some array. It may split loops, even when it fails.
  std::optional<Member> place(ir::NodeId id, const ir::Window& window, ir::Shape loop_strides);
  // Undoes the splits that were made since the loops were `before`.
  void restore_loops(const ir::Shape& before);
  void reorder(const ir::Axes& order);
  int rank() const { return static_cast<int>(loops.size()); }
  int first_row_loop() const { return end_of_row_loops() - row_loops; }
  int end_of_row_loops() const { return rank() - vector_loops; }

  ir::Shape loops;    // outermost first; none has size 1
  int row_loops = 0;  // how many neighbouring loops the row reductions run along
  // How many loops follow those. If any do, the group is *vertical*: each lane has a row of its
  // own.
  int vector_loops = 0;
  std::vector<Member> members;

 private:
  void split(int loop, ir::Int inner, Member& candidate);
  bool cover(int axis, ir::Int size, ir::Int stride, ir::Shape& loop_strides, Member& member);

  std::vector<int> splits_;  // the loop that each one divided
};

}  // namespace tarry::cpu
