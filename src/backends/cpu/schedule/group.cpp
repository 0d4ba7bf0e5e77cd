#include "backends/cpu/schedule/group.h"

#include <algorithm>

namespace tarry::cpu {

using ir::Int;
using ir::Shape;

Shape Member::project(const ir::Window& window, int leading_axes) const {
  Shape strides(loop_axes.size());
  for (size_t loop = 0; loop < loop_axes.size(); ++loop) {
    const auto [axis, step] = loop_axes[loop];
    if (axis >= 0) strides[loop] = window.strides[leading_axes + axis] * step;
  }
  return strides;
}

Group::Group(ir::NodeId id, const Shape& domain, Member& seed) {
  seed = {id, {}};
  for (int axis = 0; axis < std::ssize(domain); ++axis) {
    if (domain[axis] == 1) continue;
    loops.push_back(domain[axis]);
    seed.loop_axes.push_back({axis, 1});
  }
}

void Group::split(int loop, Int inner, Member& candidate) {
  splits_.push_back(loop);
  if (loop >= first_row_loop()) ++(loop < end_of_row_loops() ? row_loops : vector_loops);
  loops[loop] = loops[loop] / inner;
  loops.insert(loops.begin() + loop + 1, inner);
  const auto refine = [&](Member& member) {
    const Member::LoopAxis loop_axis = member.loop_axes[loop];
    member.loop_axes.insert(member.loop_axes.begin() + loop,
                            {loop_axis.axis, loop_axis.step * inner});
  };
  std::ranges::for_each(members, refine);
  refine(candidate);
}

// Assigns to the axis the loops that together step through it, innermost first.
bool Group::cover(int axis, Int size, Int stride, Shape& loop_strides, Member& member) {
  for (Int step = 1; step != size;) {
    int loop = rank() - 1;
    while (loop >= 0 && (member.loop_axes[loop].axis >= 0 || loop_strides[loop] != stride * step))
      --loop;
    if (loop < 0) return false;
    const Int rest = size / step;
    if (loops[loop] == rest) {
      member.loop_axes[loop] = {axis, step};
      return true;
    }
    if (loops[loop] > rest) {
      if (loops[loop] % rest != 0) return false;
      split(loop, rest, member);
      loop_strides.insert(loop_strides.begin() + loop, loop_strides[loop] * rest);
      member.loop_axes[loop + 1] = {axis, step};
      return true;
    }
    if (rest % loops[loop] != 0) return false;
    member.loop_axes[loop] = {axis, step};
    step *= loops[loop];
  }
  return true;
}

std::optional<Member> Group::place(ir::NodeId id, const ir::Window& window, Shape loop_strides) {
  Member member{id, std::vector<Member::LoopAxis>(loops.size())};
  const ir::Axes order = ir::stride_order(window);
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (window.strides[*axis] != 0 &&
        !cover(*axis, window.sizes[*axis], window.strides[*axis], loop_strides, member)) {
      return std::nullopt;
    }
  }
  // The axes on which the array does not vary take the loops that are left, in order.
  Int stride = 1;
  for (int loop = rank(); loop-- > 0;) {
    if (member.loop_axes[loop].axis >= 0) continue;
    if (loop_strides[loop] != 0) return std::nullopt;
    loop_strides[loop] = stride;
    stride *= loops[loop];
  }
  stride = 1;
  for (int axis = window.rank(); axis-- > 0;) {
    if (window.strides[axis] != 0) continue;
    if (!cover(axis, window.sizes[axis], stride, loop_strides, member)) return std::nullopt;
    stride *= window.sizes[axis];
  }
  return member;
}

void Group::restore_loops(const Shape& before) {
  for (size_t rank = loops.size(); rank > before.size(); --rank, splits_.pop_back()) {
    for (Member& member : members)
      member.loop_axes.erase(member.loop_axes.begin() + splits_.back());
  }
  loops = before;
}

void Group::reorder(const ir::Axes& order) {
  const auto apply = [&](auto& items) {
    const auto old = items;
    for (size_t i = 0; i < order.size(); ++i) items[i] = old[order[i]];
  };
  apply(loops);
  for (Member& member : members) apply(member.loop_axes);
}

}  // namespace tarry::cpu
