// Tracks which nodes have been scheduled, and assigns each stored result a location in memory.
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
  // Returns a Check or Call that the node has to wait for, or kNone.
  ir::NodeId awaited_by(const ir::Node& node);

  // Returns the memory that an edge reads, or that an Update writes.
  Access resolve(const ir::Value& edge);
  // Whether the edge is the first write to a temporary buffer, such as the result of a `cat`.
  bool is_unplaced(const ir::Value& edge) const;
  // Lays that buffer out with the edge's axes in `order` instead of PyTorch's order, if strides can
  // still express every use of it.
  void place_buffer(const ir::Value& edge, const ir::Axes& order);
  // Whether strides can express all pending reads of a value that is stored with this layout.
  bool readers_accept(ir::NodeId id, const ir::Window& layout) const;
  void assign(ir::NodeId id, Access location);
  int new_storage(ir::NodeId id);
  // A temporary that belongs to no node.
  int new_scratch(ir::Int bytes);
  // Whether the storage holds one value, and no pending node outside the group reads it.
  bool is_reusable(int storage, const Group& group) const;
  // Returns where an Update without indices stores its value, if other readers can use that copy.
  std::optional<Access> stored_location(ir::NodeId update);
  // Assigns a row-major location to a value that is not computed in loops. If an Update would only
  // copy it to a buffer, it goes there directly. That Update is then done, and added to `updates`.
  Access place_result(ir::NodeId id, const std::vector<int>& busy,
                      std::vector<ir::NodeId>& updates);
  // Returns the slot that the edge reads if a packed copy of it is worth caching, or else -1. It is
  // if the program does not write the buffer, or reads it many times first.
  int64_t constant_slot(const ir::Value& edge) const;

  ir::Graph& graph;
  Uses uses;
  std::vector<State> state;

 private:
  Plan& plan_;
  ir::NodeId next_fallible_ = 0;                  // the Checks and Calls before it are done
  std::vector<std::optional<Access>> locations_;  // of values and Buffers
  std::vector<ir::NodeId> value_in_;  // for each storage, the one value that it holds, or kNone
};

}  // namespace tarry::cpu
