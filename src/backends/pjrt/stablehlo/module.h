// Turns one segment of a graph, at given sizes, into a StableHLO module.
//
// Cells go in and come out in their layouts, with booleans as bytes. Scalars, integer arguments and
// offsets into the trace's buffers are arguments, so only new shapes and strides change the text.
//
// XLA clamps a bad index instead of failing. So each check's offender comes back in one more
// result, and a write that has the check in its condition is made only if it passed.
#pragma once

#include <map>
#include <span>

#include "backends/pjrt/stablehlo/primitives.h"
#include "backends/pjrt/stablehlo/segments.h"

namespace tarry::pjrt {

struct Port {
  ir::NodeId cell;
  const Layout* layout;
};

struct Number {
  int64_t value;
  bool is_scalar;  // `value` is an index into the trace's scalars
};

// Arguments are `inputs`, `integers` and `reals`, and results `outputs` and `checks`, in order.
// Each of the last three is one vector, or absent if it would be empty.
struct Interface {
  std::vector<Port> inputs, outputs;
  std::vector<Number> integers, reals;
  std::vector<ir::NodeId> checks;

  size_t result_count() const { return outputs.size() + (checks.empty() ? 0 : 1); }
};

// A partitioner may split any output whose layout has no sharding.
struct Module {
  std::string text;
  Interface interface;
  std::vector<ir::Mesh> meshes;
};

// The facts that are known only at launch, and that change the module's text.
struct Variant {
  static Variant of(const SplitGraph& split, const Segment& segment, const Target& target,
                    std::span<const int64_t> scalars);
  bool operator==(const Variant&) const = default;

  Target target = {};
  std::map<ir::NodeId, AttentionScalars> attentions = {};  // those that have any
  std::vector<ir::NodeId> skipped = {};  // Updates that earlier failures skip, in order
  // Of the segment's cells. Where one is null or missing, the translation chooses.
  std::vector<const Layout*> layouts = {};
};

// `Checks` leaves out all that the checks do not need, and has no outputs.
enum class Part : uint8_t { Whole, Checks };

Module to_stablehlo(const SplitGraph& split, const Segment& segment,
                    std::span<const int64_t> replayed, const Variant& variant,
                    Part part = Part::Whole);

}  // namespace tarry::pjrt
