// What the translation of a node needs to know of the nodes around it.
#pragma once

#include <span>

#include "ir/graph.h"

namespace tarry::pjrt {

struct Range {
  int64_t least = INT64_MIN, most = INT64_MAX;

  bool fits_32_bits() const { return least >= INT32_MIN && most <= INT32_MAX; }
};

class Analysis {
 public:
  Analysis(const ir::Graph& graph, std::span<const int64_t> replayed);

  // The values that an integer edge can have.
  Range range_of(const ir::Value& edge) const;
  // An i64 that provably fits in 32 bits is held in those.
  ir::DType held_type(const ir::Value& edge) const;
  ir::DType held_type(ir::NodeId id) const;
  // Whether it is the counter of a Philox.
  bool is_counter(ir::NodeId id) const { return facts_[id].is_counter; }
  // Whether it is rounded to a whole number, so that its last bit can change a result by one.
  bool is_truncated(ir::NodeId id) const { return facts_[id].is_truncated; }
  // The dtype that all of its readers convert it to, or else its own.
  ir::DType read_as(ir::NodeId id) const;
  // Whether XLA would merge the node with that operand by the laws of real numbers, as it turns
  // log(exp(x)) into x. Eager overflows and rounds in between.
  bool risks_simplification(const ir::Node& node, size_t operand) const;

 private:
  struct Facts {
    Range range;
    ir::DType read_as = ir::DType::Opaque;
    bool is_counter = false, is_truncated = false;
  };

  Range infer_range(const ir::Node& node) const;
  void note_reads(ir::NodeId reader);

  const ir::Graph& graph_;
  std::span<const int64_t> replayed_;
  std::vector<Facts> facts_;
};

}  // namespace tarry::pjrt
