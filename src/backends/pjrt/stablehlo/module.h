// Turns one segment of a graph, at given sizes, into a StableHLO module.
//
// Cells go in and come out as flat arrays, with booleans as bytes. Scalars, integer arguments and
// offsets into the trace's buffers are arguments, so only new shapes and strides change the text.
//
// XLA clamps a bad index instead of failing. So each check's offender comes back in one more
// result, and a write that has the check in its condition is made only if it passed.
#pragma once

#include <span>

#include "backends/pjrt/stablehlo/segments.h"

namespace tarry::pjrt {

struct Port {
  ir::NodeId cell;
  ir::DType dtype;
  int64_t count;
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

struct Module {
  std::string text;
  Interface interface;
};

// The facts that are known only at launch, and that change the module's text.
struct Variant {
  // The attentions whose dropout is not zero, with these scalars.
  static Variant of(const SplitGraph& split, const Segment& segment,
                    std::span<const int64_t> scalars);
  bool operator==(const Variant&) const = default;

  std::vector<ir::NodeId> dropping;
  std::vector<ir::NodeId> skipped;  // Updates that earlier failures skip, in order
};

Module to_stablehlo(const SplitGraph& split, const Segment& segment,
                    std::span<const int64_t> replayed, const Variant& variant);

}  // namespace tarry::pjrt
