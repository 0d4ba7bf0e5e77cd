// What has been scheduled so far, and where in memory each result is to be found.
#pragma once

#include "backends/cpu/exec/step.h"
#include "backends/cpu/schedule/group.h"
#include "backends/cpu/schedule/uses.h"

namespace tarry::cpu {

class BufferAssignment {
 public:
  enum class State : uint8_t { Pending, Open, Done };  // `Open`: in the group being formed

  BufferAssignment(ir::Graph& graph, Plan& plan);

  ir::NodeId append(ir::Node node);
  bool is_done(ir::NodeId id) const { return state[id] == State::Done; }
  // A Check or Call that the node has to wait for, or kNone.
  ir::NodeId awaited_by(const ir::Node& node);

  // The memory that an edge reads, or that an Update writes.
  Access resolve(const ir::Value& edge);
  // Whether the edge is the first write to a temporary buffer, such as the result of a `cat`.
  bool is_unplaced(const ir::Value& edge) const;
  // Has the axes of that edge lie in `order`, whatever strides PyTorch gave them, if every use of
  // the buffer can follow.
  void place_buffer(const ir::Value& edge, const ir::Axes& order);
  // Whether a value's pending readers can find it if its elements, row by row, lie at `layout`.
  bool suits_readers(ir::NodeId id, const ir::Window& layout) const;
  void settle(ir::NodeId id, Access home);
  int new_storage(ir::NodeId id);
  // Whether nothing pending needs the storage, which holds one value.
  bool is_spent(int storage, const Group& group) const;
  // The home that a plain Update gives to the value that it stores, if that can serve for good.
  std::optional<Access> home_through(ir::NodeId update);
  // A row-major home for a value that is not computed in loops. If it is only going to be copied
  // to a buffer, that is its home, and the Update is added to `updates` as done.
  Access place_result(ir::NodeId id, const std::vector<int>& busy,
                      std::vector<ir::NodeId>& updates);
  // The trace's slot that the edge reads, if what is derived from its contents will be of use
  // again, or else -1: the program leaves them alone, or first reads them many times.
  int64_t constant_slot(const ir::Value& edge) const;

  ir::Graph& graph;
  Uses uses;
  std::vector<State> state;

 private:
  Plan& plan_;
  ir::NodeId next_fallible_ = 0;              // the Checks and Calls before it are done
  std::vector<std::optional<Access>> homes_;  // of values and Buffers
  std::vector<ir::NodeId> tenant_;            // of each storage that holds one value
};

}  // namespace tarry::cpu
