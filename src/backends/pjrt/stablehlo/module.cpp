#include "backends/pjrt/stablehlo/module.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/pjrt/stablehlo/analysis.h"
#include "backends/pjrt/stablehlo/halves.h"
#include "backends/pjrt/stablehlo/ports.h"
#include "backends/pjrt/stablehlo/windows.h"
#include "ir/error.h"
#include "ir/library/attention.h"
#include "ir/library/shard.h"

namespace tarry::pjrt {
namespace {

using ir::Combine;
using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;

Combine on_stored(Combine combine, DType dtype) {
  return dtype == DType::Bool && combine == Combine::Sum ? Combine::Max : combine;
}

// XLA's CPU plugin adds up to 32 elements along each axis one after another, which for three axes
// is enough to lose several digits. The barriers keep it from merging the stages again.
Tensor sum_in_stages(Tensor x, const Dims& dims) {
  constexpr int64_t kMostInSequence = 64;
  for (int64_t axis = 0; axis < x.rank() && x.count() > kMostInSequence * count_of(dims); ++axis) {
    Dims next = x.dims;
    if (std::exchange(next[axis], dims[axis]) == dims[axis] || next == dims) continue;
    x = barrier(reduce(Combine::Sum, x, next));
  }
  return reduce(Combine::Sum, x, dims);
}

// The array that holds a node's elements.
struct Held {
  Tensor array;
  // The node's axes as the array has them, unless they are in order. A value is computed in the
  // order of its operand, so that a chain of ops on a transposed array transposes nothing.
  Dims order = {};
  Tensor high = {};  // if it is an i64 in halves, and `array` is the low one
};

// An edge, as a window of the array that holds its node.
struct Source {
  Held held;
  Window window;
};

class Translator {
 public:
  Translator(const SplitGraph& split, const Segment& segment, std::span<const int64_t> replayed,
             const Variant& variant, Ports& ports)
      : split_(split),
        graph_(split.graph),
        segment_(segment),
        replayed_(replayed),
        variant_(variant),
        ports_(ports),
        writer_(ports.writer),
        analysis_(graph_, replayed) {}

  void translate_nodes(Part part) {
    for (NodeId id = segment_.begin; id < segment_.end; ++id) {
      const Node& node = graph_[id];
      if (part == Part::Checks && !split_.feeds_check[id]) continue;
      if (node.op == Op::Update) {
        update(id);
      } else if (node.op == Op::Check) {
        check(id);
      } else if (ir::is_library(node.op)) {
        library_op(id);
      } else if (node.op != Op::Result && !node.is_version() && !node.is_rematerialized()) {
        values_[id] = compute(id);
      }
    }
  }

  void add_outputs() {
    for (NodeId id = segment_.begin; id < segment_.end; ++id) {
      const Node& node = graph_[id];
      if (node.is_version() || node.is_rematerialized() || !split_.outlives(id, segment_)) continue;
      ports_.output(id, convert(whole(in_order(values_.at(id))), stored(node.dtype)));
    }
    for (const auto& [buffer, state] : buffers_) {
      if (state.written && split_.outlives(state.last, segment_))
        ports_.output(buffer, state.contents);
    }
  }

 private:
  struct BufferState {
    Tensor contents = {};
    NodeId last = kNone;
    bool written = false;  // not all Updates up to `last` were skipped
  };

  void translate_body(const ir::Graph& graph, Tensors& buffers) {
    const SplitGraph split(graph);
    ir::ensure(split.segments[0].attentions.empty(), "a body has attention, which needs a variant");
    const Variant variant{variant_.target};
    Translator body(split, split.segments[0], replayed_, variant, ports_);
    body.is_body_ = true;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (split.slot_of(id) < 0) continue;
      const Tensor& given = buffers[split.slot_of(id)];
      body.buffers_[id].contents = convert(given, stored(given.dtype));
    }
    body.translate_nodes(Part::Whole);
    for (NodeId id : graph.outputs) {
      const NodeId buffer = graph[id].buffer;
      Tensor& result = buffers[split.slot_of(buffer)];
      result = reshape(convert(body.buffers_[buffer].contents, result.dtype), result.dims);
    }
  }

  Dims dims(const ir::Shape& shape) const { return dims_of(shape, replayed_); }

  int64_t bytes(NodeId buffer) const { return graph_[buffer].shape[0].in(replayed_); }
  bool is_traces(NodeId id) const { return !is_body_ && split_.slot_of(split_.cell_of(id)) >= 0; }

  Window window_of(const Value& edge) {
    Window window{dims(edge.shape()), dims(edge.window.strides), edge.window.offset.in(replayed_)};
    if (is_traces(edge.node)) {
      window.as_argument = [this](int64_t part) {
        return ports_.number({part, false}, DType::I64);
      };
    }
    return window;
  }

  // Versions are read in order, so the one that is asked for is the buffer's latest.
  Tensor contents(const Value& edge, const Window& window) {
    const NodeId buffer = graph_[edge.node].buffer;
    const DType dtype = stored(edge.dtype);
    BufferState& state = buffers_[buffer];
    if (!state.contents) {
      const Dims dims = dims_behind(window, elements_in(bytes(buffer), dtype));
      state.contents = edge.node == buffer && !is_traces(buffer)
                           ? expand(writer_.integer(0, dtype), dims)
                           : ports_.input(buffer, dtype, dims);
    }
    return reinterpret(state.contents, dtype, bytes(buffer));
  }

  Held value(NodeId id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const Node& node = graph_[id];
    if (node.is_rematerialized()) return values_[id] = compute(id);
    const Tensor given = ports_.input(id, stored(node.dtype), dims(node.shape));
    return values_[id] = {convert(given, analysis_.held_type(id))};
  }

  static Held in_order(const Held& held) {
    const auto restore = [&](const Tensor& x) { return x ? transpose(x, inverse(held.order)) : x; };
    return {restore(held.array), {}, restore(held.high)};
  }

  // An Iota has no array.
  Source source(const Value& edge) {
    Window window = window_of(edge);
    if (graph_[edge.node].op == Op::Iota) return {{}, window};
    if (graph_[edge.node].is_version()) return {{contents(edge, window)}, window};
    const Held held = value(edge.node);
    if (held.order.empty()) return {held, window};
    const auto seen = through_transpose(window, dims(graph_[edge.node].shape), held.order);
    return seen ? Source{held, *seen} : Source{in_order(held), window};
  }

  static Tensor whole(const Held& held) {
    return held.high ? join({held.array, held.high}) : held.array;
  }

  // Reads an edge, with size 1 on the axes along which it broadcasts. `order` permutes its axes.
  Held compact_halves(const Value& edge, const Dims& order) {
    const auto [held, given] = source(edge);
    const Window window = permuted(given, order);
    if (!held.array) return {positions(writer_, window, analysis_.held_type(edge))};
    if (held.high) return {read(held.array, window), {}, read(held.high, window)};
    return {convert(read(held.array, window), analysis_.held_type(edge))};
  }

  Tensor compact(const Value& edge, const Dims& order = {}) {
    return whole(compact_halves(edge, order));
  }

  Halves halves(const Value& edge, const Dims& order) {
    const Held held = compact_halves(edge, order);
    return held.high ? Halves{held.array, held.high} : split(held.array);
  }

  Tensor input(const Value& edge, const Dims& order = {}) {
    return expand(convert(compact(edge, order), edge.dtype), permuted(dims(edge.shape()), order));
  }

  Tensors indices(const Node& node, size_t first) {
    Tensors result;
    for (const Value& edge : std::span(node.inputs).subspan(first)) result.push_back(compact(edge));
    return result;
  }

  // A size is an argument, because XLA divides by a constant through its inexact reciprocal.
  Tensor size(int64_t size) {
    Tensor& known = sizes_[size];
    if (!known) known = ports_.number({size, false}, DType::I64);
    return known;
  }

  Held compute(NodeId id) {
    const Node& node = graph_[id];
    const DType dtype = analysis_.held_type(id);
    switch (node.op) {
      case Op::Const:
        return {ir::is_float(dtype) ? writer_.real(node.as<ir::ConstAttrs>().real(), dtype)
                                    : writer_.integer(node.as<ir::ConstAttrs>().bits, dtype)};
      case Op::Param: return {ports_.number({node.as<ir::ParamAttrs>().scalar, true}, dtype)};
      case Op::Size: return {convert(size(node.as<ir::SizeAttrs>().size.in(replayed_)), dtype)};
      case Op::Gather: {
        const auto [held, window] = source(node.inputs[0]);
        return {convert(gather(whole(held), window, indices(node, 1)), dtype)};
      }
      default: break;
    }
    const Dims order = order_for(node), own = permuted(dims(node.shape), order);
    if (node.op == Op::Reduce) {
      const Value& edge = node.inputs[0];
      const Tensor x = expand(convert(compact(edge, order), ir::math_type(dtype)),
                              permuted(dims(edge.shape()), order));
      const bool in_stages =
          node.combine == Combine::Sum && ir::is_float(dtype) && !variant_.target.is_accelerator;
      return {convert(in_stages ? sum_in_stages(x, own) : reduce(node.combine, x, own), dtype),
              order};
    }
    if (node.op == Op::Philox || (node.op == Op::Add && node.dtype == DType::I64 &&
                                  dtype != DType::I32 && analysis_.is_counter(id))) {
      const Halves a = halves(node.inputs[0], order), b = halves(node.inputs[1], order);
      const auto [low, high] = node.op == Op::Add ? a + b : philox(a, b.low, variant_.target);
      return {expand(low, own), order, expand(high, own)};
    }
    return {expand(compute_elements(id, order), own), order};
  }

  // The order in memory of the first operand that does not broadcast.
  Dims order_for(const Node& node) {
    for (const Value& edge : node.inputs) {
      if (graph_[edge.node].is_rematerialized() || edge.rank() < 2) continue;
      if (const auto order = memory_order(source(edge).window))
        return std::ranges::is_sorted(*order) ? Dims() : *order;
    }
    return {};
  }

  Tensor compute_elements(NodeId id, const Dims& order) {
    const Node& node = graph_[id];
    const DType dtype = analysis_.held_type(id);
    if (node.op == Op::Shr && node.dtype != dtype) return halves(node.inputs[0], order).high;
    const DType integer = integer_type(node, dtype);
    Tensors in;
    for (const Value& edge : node.inputs) {
      Tensor x = edge.dtype != DType::I64 ? compact(edge, order)
                 : integer == DType::I64  ? convert(compact(edge, order), integer)
                                          : in_32_bits(node, edge, order);
      if (analysis_.risks_simplification(node, in.size())) x = barrier(x);
      in.push_back(expand(x, permuted(dims(edge.shape()), order)));
    }
    if (node.op == Op::Div && variant_.target.is_accelerator && analysis_.is_truncated(id) &&
        ir::math_type(dtype) == DType::F32) {
      return convert(exact_quotient(widen(in[0]), widen(in[1])), dtype);
    }
    return convert(elementwise(node.op, dtype, in), dtype);
  }

  // The dtype in which an elementwise node takes its i64 operands.
  DType integer_type(const Node& node, DType result) const {
    const auto is_narrow = [&](const Value& x) { return analysis_.held_type(x) != DType::I64; };
    const auto is_inside = [&](const Value& x) {
      const Range range = analysis_.range_of(x);
      return range.least > INT32_MIN && range.most < INT32_MAX;
    };
    const bool needs_low_bits =
        (node.op == Op::And || node.op == Op::Cast) && ir::is_integer(result);
    const bool can_clamp =
        kind_of(node.op) == ir::OpKind::Comparison && std::ranges::any_of(node.inputs, is_inside);
    const bool suffices =
        needs_low_bits || can_clamp || std::ranges::all_of(node.inputs, is_narrow);
    return result != DType::I64 && suffices ? DType::I32 : DType::I64;
  }

  Tensor in_32_bits(const Node& reader, const Value& edge, const Dims& order) {
    if (kind_of(reader.op) != ir::OpKind::Comparison) return halves(edge, order).low;
    Tensor x = compact(edge, order);
    if (x.dtype == DType::I32) return x;
    return convert(pointwise("clamp", {x.like(INT32_MIN), x, x.like(INT32_MAX)}), DType::I32);
  }

  void library_op(NodeId id) {
    const Node& node = graph_[id];
    LibraryCall call{.node = node,
                     .target = variant_.target,
                     .replayed = replayed_,
                     .annotator = ports_.annotator,
                     .read_as = analysis_.read_as(id),
                     .translate_body = std::bind_front(&Translator::translate_body, this)};
    if (variant_.attentions.contains(id)) call.attention = variant_.attentions.at(id);
    for (const Value& edge : node.inputs) {
      call.compact.push_back(convert(compact(edge), edge.dtype));
      call.inputs.push_back(expand(call.compact.back(), dims(edge.shape())));
    }
    const std::vector<NodeId> ids = graph_.results_of(id);
    const LibraryEntry* entry = LibraryTable::find(node.op);
    const Tensors results = entry != nullptr ? entry->translate(call) : custom_call(call, ids);
    for (size_t i = 0; i < ids.size(); ++i)
      values_[ids[i]] = {convert(results[i], analysis_.held_type(ids[i]))};
  }

  // A graph that was recorded for the CPU may have an op without an entry. Its text is only shown.
  Tensors custom_call(const LibraryCall& call, const std::vector<NodeId>& results) {
    Tensors types;
    for (NodeId id : results)
      types.push_back({.dtype = graph_[id].dtype, .dims = dims(graph_[id].shape)});
    const std::string target = "tarry." + std::string(ir::name_of(call.node.op));
    return writer_.op_with_results("custom_call", call.inputs, types,
                                   "call_target_name = \"" + target + "\"");
  }

  void check(NodeId id) {
    const Tensor offender = reshape(input(graph_[id].inputs[0]), {});
    ports_.report(id, offender);
    passed_.emplace_back(graph_[id].record,
                         compare("EQ", offender, writer_.integer(ir::kPassed, DType::I64)));
  }

  // Returns whether the checks allow a write with this condition, or nothing if it has no checks.
  Tensor allows(int condition) {
    const auto [known, is_new] = allowed_.try_emplace(condition);
    if (!is_new) return known->second;
    Tensor& all = known->second;
    for (const auto& [record, passed] : passed_) {
      if (std::ranges::binary_search(graph_.conditions[condition], record))
        all = all ? all & passed : passed;
    }
    return all;
  }

  void update(NodeId id) {
    const Node& node = graph_[id];
    BufferState& state = buffers_[node.buffer];
    state.last = id;
    if (std::ranges::binary_search(variant_.skipped, id)) return;
    state.written = true;
    const Value& target = node.inputs[0];
    const Tensor condition = allows(node.condition);
    const Combine combine = on_stored(node.combine, target.dtype);
    const bool scatters = node.inputs.size() > 2 || (condition && combine != Combine::Assign);
    const Dims order = scatters ? Dims() : memory_order(window_of(target)).value_or(Dims());
    const Window window = permuted(window_of(target), order);
    Tensor given = convert(input(node.inputs[1], order), stored(target.dtype));
    if (scatters) {
      const Tensor old = contents(target, window);
      state.contents = scatter(old, window, indices(node, 2), given, combine, condition);
      return;
    }
    if (condition) given = select(condition, given, read(contents(target, window), window));
    state.contents = node.whole ? in_memory_order(window, given)
                                : write(contents(target, window), window, given, combine);
  }

  const SplitGraph& split_;
  const ir::Graph& graph_;
  const Segment& segment_;
  std::span<const int64_t> replayed_;
  const Variant& variant_;
  Ports& ports_;
  Writer& writer_;
  const Analysis analysis_;
  bool is_body_ = false;

  std::unordered_map<NodeId, Held> values_;
  std::vector<std::pair<int, Tensor>> passed_;  // for each check, with its record
  std::unordered_map<int, Tensor> allowed_;
  std::map<NodeId, BufferState> buffers_;
  std::map<int64_t, Tensor> sizes_;
};

Tensors shard(const LibraryCall& call) {
  return {call.annotator.constrain(call.inputs[0], call.node.as<ir::ShardAttrs>().sharding)};
}

const LibraryTable kTable = {{ir::kShard, shard}};

}  // namespace

Variant Variant::of(const SplitGraph& split, const Segment& segment, const Target& target,
                    std::span<const int64_t> scalars) {
  Variant variant{target};
  for (NodeId id : segment.attentions) {
    const auto given = [&](ir::AttentionInput input) -> std::optional<double> {
      const Node* node = &split.graph[split.graph[id].inputs[input].node];
      while (node->op == Op::Copy) node = &split.graph[node->inputs[0].node];
      if (node->op != Op::Param) return std::nullopt;
      return std::bit_cast<double>(scalars[node->as<ir::ParamAttrs>().scalar]);
    };
    const AttentionScalars own{given(ir::kDropout) != 0,
                               target.has_cudnn_attention ? given(ir::kScale) : std::nullopt};
    if (own != AttentionScalars()) variant.attentions[id] = own;
  }
  return variant;
}

Module to_stablehlo(const SplitGraph& split, const Segment& segment,
                    std::span<const int64_t> replayed, const Variant& variant, Part part) {
  Ports ports(segment, variant);
  Translator translator(split, segment, replayed, variant, ports);
  translator.translate_nodes(part);
  if (part == Part::Whole) translator.add_outputs();
  return std::move(ports).finish();
}

}  // namespace tarry::pjrt
