// Splits a graph at its calls, which the host runs, into segments for the device.
//
// An array that passes from one segment to a later one is held in a *cell*, which a node names. All
// versions of a buffer share one cell, and each value has its own.
#pragma once

#include "ir/graph.h"

namespace tarry::pjrt {

struct Segment {
  ir::NodeId begin, end;  // a Call stands at `end`, unless the graph ends there
  std::vector<ir::NodeId> attentions = {};
  std::vector<ir::NodeId> cells = {};  // that it may take or give, in order
  // Whether its checks take a small part of much work, so that it pays to run them ahead of it.
  bool has_early_checks = false;
  std::vector<ir::NodeId> expiring = {};  // the cells that nothing needs after that call
};

struct SplitGraph {
  explicit SplitGraph(ir::Graph whole);

  ir::NodeId cell_of(ir::NodeId id) const { return graph[id].is_version() ? graph[id].buffer : id; }
  // The trace's slot for a cell, or a negative number if only this program knows of it.
  int64_t slot_of(ir::NodeId cell) const {
    return graph[cell].op == ir::Op::Buffer ? graph[cell].slot() : ir::kScratchBuffer;
  }
  bool outlives(ir::NodeId id, const Segment& segment) const { return last_use[id] >= segment.end; }

  ir::Graph graph;
  std::vector<Segment> segments;
  std::vector<ir::NodeId> last_use;  // of each node; the graph's size for an output
  std::vector<bool> feeds_check;     // whether a Check of the same segment needs the node

 private:
  void find_cells(Segment& segment) const;
  void find_early_checks(Segment& segment);
};

}  // namespace tarry::pjrt
