#include "ir/builder.h"

#include <utility>

#include "ir/error.h"
#include "ir/expr.h"
#include "ir/passes/passes.h"

namespace tarry::ir {
namespace {

constexpr int64_t kSmallPart = 8;

thread_local Builder* innermost = nullptr;

// Offsets come first, because two slices may have equal sizes by chance, which would be a guard.
bool same_window(const Window& a, const Window& b) { return a.offset == b.offset && a == b; }

bool same_elements(const Value& a, const Value& b) {
  return a.node == b.node && a.dtype == b.dtype && same_window(a.window, b.window);
}

}  // namespace

Builder::Builder() : enclosing_(std::exchange(innermost, this)) {}
Builder::~Builder() { innermost = enclosing_; }
Builder& Builder::current() { return *innermost; }

Value Builder::add(Node node) {
  Value whole{graph_.size(), node.dtype, {}};
  if (node.dtype != DType::Opaque) whole.window = row_major(node.shape);
  if (node.record < 0) node.record = record_;
  node.precision = precision_;
  if (node.may_fail()) last_fallible_ = graph_.size();
  graph_.nodes.push_back(std::move(node));
  return whole;
}

int64_t Builder::add_check(CheckInfo info) {
  graph_.checks.push_back(std::move(info));
  return static_cast<int64_t>(graph_.checks.size()) - 1;
}

int Builder::add_condition(std::vector<int> records) {
  graph_.conditions.push_back(std::move(records));
  return static_cast<int>(graph_.conditions.size()) - 1;
}

void Builder::set_condition(NodeId buffer, int condition) {
  Contents& contents = contents_.at(buffer);
  if (contents.condition != condition) store(contents);
  contents.condition = condition;
}

NodeId Builder::declare_buffer(int64_t slot, Int bytes) {
  const NodeId id = graph_.size();
  add({.op = Op::Buffer, .shape = {bytes}, .attributes = BufferAttrs{slot}, .buffer = id});
  contents_.emplace(id, Contents{id});
  return id;
}

void Builder::freeze(NodeId buffer) { contents_.at(buffer).frozen = true; }

bool Builder::covers_buffer(const Place& place) const {
  return numel(place.shape()) * size_of(place.dtype) == graph_[place.node].shape[0] &&
         is_dense(place.window);
}

// Returns the elements at `place` from the last write, or nothing if it does not hold them all.
Value Builder::forward(Contents& contents, const Place& place) {
  const Window& written = contents.place.window;
  if (!contents.value || place.dtype != contents.place.dtype) return {};
  if (same_window(place.window, written)) return contents.value;
  if (!is_dense(written) || place.window.offset < written.offset ||
      end_of(place.window) > end_of(written)) {
    return {};
  }
  Window within = place.window;
  within.offset = within.offset - written.offset;
  const Axes order = stride_order(written);
  contents.place = permute(contents.place, order);
  contents.value = permute(contents.value, order);
  auto window = compose(within, contents.value.window);
  if (!window) {
    contents.value = copy(contents.value);
    window = within;
  }
  return {contents.value.node, place.dtype, *std::move(window)};
}

Value Builder::read(const Place& place) {
  if (numel(place.shape()) == 0) return full(place.shape(), constant(0, place.dtype));
  if (Value value = forward(contents_.at(place.node), place)) return value;
  return {flush(place.node), place.dtype, place.window};
}

void Builder::write(const Place& place, Value value) {
  if (value.dtype != place.dtype) value = cast(value, place.dtype);
  value = expand(std::move(value), place.shape());
  if (numel(place.shape()) == 0) return;
  Contents& contents = contents_.at(place.node);
  if (!contents.dirty && same_elements(value, {contents.version, place.dtype, place.window}))
    return;
  const Node& source = graph_[value.node];
  // A view of a small part of a value would keep all of that value alive, so it is copied.
  const bool needs_copy =
      source.is_version()
          ? !contents_.at(source.buffer).frozen
          : !source.shape.empty() && kSmallPart * numel(value.shape()) <= numel(source.shape);
  if (needs_copy) value = copy(value);
  if (contents.dirty && !same_elements(place, contents.place) && !covers_buffer(place)) {
    store(contents);
  }
  contents.place = place;
  contents.value = std::move(value);
  contents.record = record_;
  contents.dirty = true;
}

void Builder::store(Contents& contents) {
  if (!std::exchange(contents.dirty, false)) return;
  const Place& place = contents.place;
  add_update(contents, {.op = Op::Update,
                        .shape = place.shape(),
                        .inputs = {place, contents.value},
                        .buffer = place.node,
                        .record = contents.record,
                        .whole = covers_buffer(place)});
}

void Builder::add_update(Contents& contents, Node update) {
  update.inputs[0].node = contents.version;
  update.condition = contents.condition;
  if (update.condition != 0) update.after = last_fallible_;
  contents.version = add(std::move(update)).node;
}

NodeId Builder::flush(NodeId buffer) {
  Contents& contents = contents_.at(buffer);
  store(contents);
  contents.value = {};
  return contents.version;
}

void Builder::scatter(const Place& place, const std::vector<Value>& indices, Value value,
                      Combine combine) {
  const Shape shape(place.shape().begin() + indices.size(), place.shape().end());
  Node node{.op = Op::Update, .shape = shape, .combine = combine, .buffer = place.node};
  node.inputs = {place, expand(cast(value, place.dtype), shape)};
  for (const Value& index : indices) node.inputs.push_back(expand(as_index(index), shape));
  if (numel(shape) == 0) return;
  require(numel(place.shape()) != 0, "the op writes at indices into an empty tensor");
  flush(place.node);
  add_update(contents_.at(place.node), std::move(node));
}

void Builder::call(int64_t record, const std::vector<NodeId>& buffers,
                   const std::vector<bool>& written) {
  Node node{.op = Op::Call, .attributes = CallAttrs{record}, .after = last_fallible_};
  for (NodeId buffer : buffers) node.inputs.push_back({flush(buffer), DType::Opaque, {}});
  const Value call = add(std::move(node));
  for (int i = 0; i < std::ssize(buffers); ++i) {
    if (!written[i]) continue;
    contents_.at(buffers[i]).version = add({.op = Op::Result,
                                            .inputs = {call},
                                            .attributes = ResultAttrs{i},
                                            .buffer = buffers[i]})
                                           .node;
  }
}

void Builder::keep(NodeId buffer) {
  Contents& contents = contents_.at(buffer);
  store(contents);
  contents.frozen = true;
  graph_.outputs.push_back(contents.version);
}

Graph Builder::finish() {
  run_passes(graph_);
  return std::move(graph_);
}

}  // namespace tarry::ir
