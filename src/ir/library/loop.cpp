#include "ir/library/loop.h"

#include <algorithm>
#include <sstream>

namespace tarry::ir {

using Role = LoopPort::Role;

void LoopAttrs::print(std::ostream& out, const Node&) const {
  constexpr std::array kNames = {"invariant", "slice", "carry", "next", "stacked"};
  out << ' ' << rounds.hint() << (reverse ? " reverse" : "");
  for (const LoopPort& port : ports) out << ' ' << kNames[static_cast<int>(port.role)];
  out << " {\n";
  std::istringstream lines(to_string(*body));
  for (std::string line; std::getline(lines, line);) out << "  " << line << '\n';
  out << '}';
}

ArrayTypes loop_results(const Node& node) {
  const auto& loop = node.as<LoopAttrs>();
  ArrayTypes types;
  for (const LoopPort& port : loop.ports) {
    if (port.is_input()) continue;
    Shape shape = port.shape;
    if (port.role == Role::Stacked) shape.insert(shape.begin(), loop.rounds);
    types.push_back({port.dtype, std::move(shape)});
  }
  return types;
}

int64_t loop_work(const Node& node) {
  const auto& loop = node.as<LoopAttrs>();
  int64_t work = 0;
  for (const Node& inner : loop.body->nodes) work += work_of(inner);
  return loop.rounds.hint() * work;
}

Loop::Loop(Int rounds, bool reverse)
    : body_(std::in_place), attributes_{nullptr, {}, rounds, reverse} {
  require(rounds > 0, "a loop has no rounds");
}

Place Loop::add_port(Role role, size_t index, const Shape& shape, DType dtype) {
  require(numel(shape) != 0, "a loop has an operand without elements");
  std::vector<LoopPort>& ports = attributes_.ports;
  ports.push_back({role, static_cast<int>(index), dtype, shape});
  return {Builder::current().declare_buffer(std::ssize(ports) - 1, ports.back().bytes()), dtype,
          row_major(shape)};
}

Value Loop::add_input(Role role, const Value& x, const Shape& shape) {
  const Place place = add_port(role, inputs_.size(), shape, x.dtype);
  inputs_.push_back(x);
  return finished(place);
}

Place Loop::add_output(Role role, const Shape& shape, DType dtype) {
  Place place = add_port(role, outputs_.size(), shape, dtype);
  outputs_.push_back(place.node);
  return place;
}

Value Loop::invariant(const Value& x) { return add_input(Role::Invariant, x, x.shape()); }

Value Loop::slice(const Value& x) {
  require(x.rank() > 0 && x.size(0) == attributes_.rounds);
  return add_input(Role::Slice, x, {x.shape().begin() + 1, x.shape().end()});
}

Loop::Carry Loop::carry(const Value& initial) {
  return {add_input(Role::Carry, initial, initial.shape()),
          add_output(Role::Next, initial.shape(), initial.dtype)};
}

Place Loop::stacked(const Shape& shape, DType dtype) {
  return add_output(Role::Stacked, shape, dtype);
}

void Loop::finish() {
  Builder& body = Builder::current();
  for (NodeId buffer : outputs_) body.keep(buffer);
  attributes_.body = std::make_shared<const Graph>(body.finish());
  body_.reset();
  require(std::ranges::none_of(attributes_.body->nodes, &Node::may_fail),
          "the body of a loop may fail");
  results_ = library_op(kLoop, std::move(inputs_), std::move(attributes_));
}

Value Loop::result(const Place& place) const {
  return results_.at(std::ranges::find(outputs_, place.node) - outputs_.begin());
}

}  // namespace tarry::ir
