// Decides which nodes share a kernel.
//
// A group starts with one root and the tree of its producers. It then adds consumers of its
// members, and siblings that read the same inputs. A node joins only when its dependencies are
// scheduled or in the group, so groups never form a cycle, and a finished one can run at once.
#pragma once

#include <functional>
#include <set>

#include "backends/cpu/schedule/buffer_assignment.h"
#include "backends/cpu/schedule/group.h"

namespace tarry::cpu {

class Fusion {
 public:
  explicit Fusion(BufferAssignment& assignment)
      : assignment_(assignment), graph_(assignment.graph) {}

  // Returns kNone, or a node that must be scheduled first; the group is then empty.
  ir::NodeId start(ir::NodeId seed);
  // `schedule_alone` puts a node that is ready into a kernel of its own, ahead of this one.
  void grow(const std::function<void(ir::NodeId)>& schedule_alone);
  const Group& group() const { return group_; }

 private:
  bool attempt(const std::function<bool()>& change);
  bool block_on(ir::NodeId id);
  bool add_member(std::optional<Member> member);
  bool add_producer(size_t member, size_t input);
  bool may_overwrite(size_t member);
  bool add_consumer(ir::NodeId id);
  std::optional<Member> align_to_loops(ir::NodeId id);
  bool can_run_first(ir::NodeId id, int& budget) const;
  bool takes_memory(ir::NodeId root) const;
  void order_loops();
  bool classify_reduction(size_t member);
  bool may_have_rows(int row_loops, int vector_loops) const;
  bool rows_are_one_loop();
  const Member& member_of(ir::NodeId id) const;
  ir::Shape result_strides(const Member& member) const;
  std::vector<ir::Shape> memory_strides(const Member& member);
  void add_candidates(const Member& member, std::set<ir::NodeId>& candidates) const;

  BufferAssignment& assignment_;
  const ir::Graph& graph_;
  Group group_;
  ir::NodeId blocker_ = ir::kNone;
  bool ordered_ = false;
};

}  // namespace tarry::cpu
