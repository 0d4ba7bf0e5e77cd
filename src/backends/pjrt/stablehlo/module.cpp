#include "backends/pjrt/stablehlo/module.h"

#include <algorithm>
#include <bit>
#include <map>

#include "backends/pjrt/stablehlo/primitives.h"
#include "backends/pjrt/stablehlo/windows.h"
#include "ir/error.h"
#include "ir/library/attention.h"

namespace tarry::pjrt {
namespace {

using ir::Combine;
using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;

// Booleans cannot be reinterpreted, and a buffer may hold other things between them.
DType stored(DType dtype) { return dtype == DType::Bool ? DType::U8 : dtype; }

Combine on_stored(Combine combine, DType dtype) {
  return dtype == DType::Bool && combine == Combine::Sum ? Combine::Max : combine;
}

// Whether XLA would merge the node with that operand by the laws of real numbers, as it turns
// log(exp(x)) into x. Eager overflows and rounds in between.
bool risks_simplification(const ir::Graph& graph, const Node& node, size_t operand) {
  const auto producer = [&](size_t i) -> const Node& {
    NodeId id = node.inputs[i].node;
    while (graph[id].op == Op::Copy) id = graph[id].inputs[0].node;
    return graph[id];
  };
  if (!ir::is_float(node.dtype)) return false;
  const Node& made = producer(operand);
  const bool is_power = made.op == Op::Exp || made.op == Op::Exp2 || made.op == Op::Pow;
  switch (node.op) {
    case Op::Div: return made.op == Op::Div || (operand == 1 && (is_power || made.op == Op::Const));
    case Op::Mul: return operand == 1 && made.op == Op::Exp && producer(0).op == Op::Exp;
    case Op::Log:
    case Op::Log2:
    case Op::Log10:
    case Op::Pow: return is_power || made.op == Op::Sqrt;
    case Op::Sqrt: return made.op == Op::Mul && made.inputs[0].node == made.inputs[1].node;
    default: return false;
  }
}

class Translator {
 public:
  Translator(const SplitGraph& split, const Segment& segment, std::span<const int64_t> replayed,
             const Variant& variant, Writer& writer, Interface& interface)
      : split_(split),
        graph_(split.graph),
        segment_(segment),
        replayed_(replayed),
        variant_(variant),
        writer_(writer),
        interface_(interface) {}

  std::string translate() {
    translate_nodes();
    for (NodeId id = segment_.begin; id < segment_.end; ++id) {
      if (graph_[id].is_version() || graph_[id].is_rematerialized() ||
          !split_.outlives(id, segment_)) {
        continue;
      }
      const Tensor& x = values_.at(id);
      output({id, stored(x.dtype), x.count()}, flatten(convert(x, stored(x.dtype))));
    }
    for (const auto& [buffer, state] : buffers_) output_buffer(buffer, state);
    if (!offenders_.empty()) {
      results_.push_back({writer_.op("concatenate", offenders_, DType::I64,
                                     {std::ssize(offenders_)}, "dimension = 0 : i64")});
    }
    return writer_.finish(results_);
  }

 private:
  struct BufferState {
    Tensor contents = {};
    int argument = -1;  // its place among the inputs, if its old contents are needed
    NodeId last = kNone;
    bool written = false;  // not all Updates up to `last` were skipped
  };

  void translate_nodes() {
    for (NodeId id = segment_.begin; id < segment_.end; ++id) {
      const Node& node = graph_[id];
      if (node.op == Op::Update) {
        update(id);
      } else if (node.op == Op::Check) {
        check(id);
      } else if (ir::is_library(node.op)) {
        library_op(id);
      } else if (node.op != Op::Result && !node.is_version() && !node.is_rematerialized()) {
        values_[id] = compute(node);
      }
    }
  }

  void translate_body(const ir::Graph& graph, Tensors& buffers) {
    const SplitGraph split(graph);
    ir::ensure(split.segments[0].attentions.empty(), "a body has attention, which needs a variant");
    const Variant variant;
    Translator body(split, split.segments[0], replayed_, variant, writer_, interface_);
    body.is_body_ = true;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (split.slot_of(id) < 0) continue;
      const Tensor& given = buffers[split.slot_of(id)];
      body.buffers_[id].contents = flatten(convert(given, stored(given.dtype)));
    }
    body.translate_nodes();
    for (NodeId id : graph.outputs) {
      const NodeId buffer = graph[id].buffer;
      Tensor& result = buffers[split.slot_of(buffer)];
      result = reshape(convert(body.buffers_[buffer].contents, result.dtype), result.dims);
    }
  }

  Dims dims(const ir::Shape& shape) const { return dims_of(shape, replayed_); }

  int64_t bytes(NodeId buffer) const { return graph_[buffer].shape[0].in(replayed_); }
  bool is_traces(NodeId id) const { return !is_body_ && split_.slot_of(split_.cell_of(id)) >= 0; }

  Tensor number(Number source, DType dtype) {
    (dtype == DType::F64 ? interface_.reals : interface_.integers).push_back(source);
    return writer_.scalar_argument(dtype);
  }

  Window window_of(const Value& edge) {
    Window window{dims(edge.shape()), dims(edge.window.strides), edge.window.offset.in(replayed_)};
    if (is_traces(edge.node)) {
      window.as_argument = [this](int64_t part) { return number({part, false}, DType::I64); };
    }
    return window;
  }

  Tensor argument(Port port) {
    interface_.inputs.push_back(port);
    return writer_.argument(port.dtype, {port.count});
  }

  // Versions are read in order, so the one that is asked for is the buffer's latest.
  Tensor contents(NodeId version, DType dtype) {
    const NodeId buffer = graph_[version].buffer;
    BufferState& state = buffers_[buffer];
    const int64_t count = elements_in(bytes(buffer), dtype);
    if (!state.contents && version == buffer && !is_traces(buffer)) {
      state.contents = expand(writer_.integer(0, dtype), {count});
    } else if (!state.contents) {
      state.argument = static_cast<int>(interface_.inputs.size());
      state.contents = argument({buffer, dtype, count});
    }
    return reinterpret(state.contents, dtype, bytes(buffer));
  }

  Tensor value(NodeId id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const Node& node = graph_[id];
    if (node.is_rematerialized()) return values_[id] = compute(node);
    const int64_t count = count_of(dims(node.shape));
    return values_[id] = convert(argument({id, stored(node.dtype), count}), node.dtype);
  }

  // Returns the whole array that an edge's window selects from.
  Tensor source(const Value& edge) {
    return graph_[edge.node].is_version() ? contents(edge.node, stored(edge.dtype))
                                          : value(edge.node);
  }

  // Reads an edge, with size 1 on the axes along which it broadcasts.
  Tensor compact(const Value& edge) {
    if (graph_[edge.node].op == Op::Iota) return positions(writer_, window_of(edge), DType::I64);
    return convert(read(source(edge), window_of(edge)), edge.dtype);
  }

  Tensor input(const Value& edge) { return expand(compact(edge), dims(edge.shape())); }

  Tensors inputs(const Node& node) {
    Tensors result;
    for (const Value& edge : node.inputs) {
      Tensor x = compact(edge);
      if (risks_simplification(graph_, node, result.size())) {
        x = writer_.op("optimization_barrier", {x}, x.dtype, x.dims);
      }
      result.push_back(expand(x, dims(edge.shape())));
    }
    return result;
  }

  Tensors indices(const Node& node, size_t first) {
    Tensors result;
    for (const Value& edge : std::span(node.inputs).subspan(first)) result.push_back(compact(edge));
    return result;
  }

  // A size is an argument, because XLA divides by a constant through its inexact reciprocal.
  Tensor size(int64_t size) {
    Tensor& known = sizes_[size];
    if (!known) known = number({size, false}, DType::I64);
    return known;
  }

  Tensor compute(const Node& node) {
    switch (node.op) {
      case Op::Const:
        return ir::is_float(node.dtype)
                   ? writer_.real(node.as<ir::ConstAttrs>().real(), node.dtype)
                   : writer_.integer(node.as<ir::ConstAttrs>().bits, node.dtype);
      case Op::Param: return number({node.as<ir::ParamAttrs>().scalar, true}, node.dtype);
      case Op::Size: return size(node.as<ir::SizeAttrs>().size.in(replayed_));
      case Op::Gather: {
        const Value& from = node.inputs[0];
        const Tensor whole = source(from);
        return convert(gather(whole, window_of(from), indices(node, 1)), node.dtype);
      }
      case Op::Reduce:
        return convert(reduce(node.combine, widen(inputs(node)[0]), dims(node.shape)), node.dtype);
      default: return elementwise(node.op, node.dtype, inputs(node));
    }
  }

  void library_op(NodeId id) {
    const Node& node = graph_[id];
    LibraryCall call{node, inputs(node), replayed_,
                     std::bind_front(&Translator::translate_body, this)};
    if (ir::is_attention(node.op) && !std::ranges::binary_search(variant_.dropping, id))
      call.inputs[ir::kDropout] = {};
    const std::vector<NodeId> ids = graph_.results_of(id);
    const LibraryEntry* entry = LibraryTable::find(node.op);
    const Tensors results = entry != nullptr ? entry->translate(call) : custom_call(call, ids);
    for (size_t i = 0; i < ids.size(); ++i) values_[ids[i]] = results[i];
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
    interface_.checks.push_back(id);
    offenders_.push_back(flatten(offender));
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
    const Window window = window_of(target);
    Tensor given = convert(input(node.inputs[1]), stored(target.dtype));
    const Tensor condition = allows(node.condition);
    if (node.inputs.size() > 2 || node.combine != Combine::Assign) {
      const Tensor old = source(target);
      state.contents = scatter(old, window, indices(node, 2), given,
                               on_stored(node.combine, target.dtype), condition);
      return;
    }
    if (condition) given = select(condition, given, read(source(target), window));
    state.contents =
        node.whole ? in_memory_order(window, given) : write(source(target), window, given);
  }

  void output(Port port, const Tensor& x, int donor = -1) {
    interface_.outputs.push_back(port);
    results_.push_back({x, donor});
  }

  void output_buffer(NodeId buffer, const BufferState& state) {
    if (!state.written || !split_.outlives(state.last, segment_)) return;
    const Tensor& x = state.contents;
    const bool fits = state.argument >= 0 && interface_.inputs[state.argument].dtype == x.dtype;
    output({buffer, x.dtype, x.count()}, x, fits ? state.argument : -1);
  }

  const SplitGraph& split_;
  const ir::Graph& graph_;
  const Segment& segment_;
  std::span<const int64_t> replayed_;
  const Variant& variant_;
  Writer& writer_;
  Interface& interface_;
  bool is_body_ = false;

  std::vector<Writer::Result> results_;
  std::unordered_map<NodeId, Tensor> values_;
  std::vector<std::pair<int, Tensor>> passed_;  // for each check, with its record
  std::unordered_map<int, Tensor> allowed_;
  std::map<NodeId, BufferState> buffers_;
  std::map<int64_t, Tensor> sizes_;
  Tensors offenders_;
};

}  // namespace

Variant Variant::of(const SplitGraph& split, const Segment& segment,
                    std::span<const int64_t> scalars) {
  Variant variant;
  for (NodeId id : segment.attentions) {
    const Node& dropout = split.graph[split.graph[id].inputs[ir::kDropout].node];
    if (dropout.op != Op::Param ||
        std::bit_cast<double>(scalars[dropout.as<ir::ParamAttrs>().scalar]) != 0) {
      variant.dropping.push_back(id);
    }
  }
  return variant;
}

Module to_stablehlo(const SplitGraph& split, const Segment& segment,
                    std::span<const int64_t> replayed, const Variant& variant) {
  Writer writer;
  Module module;
  module.text = Translator(split, segment, replayed, variant, writer, module.interface).translate();
  return module;
}

}  // namespace tarry::pjrt
