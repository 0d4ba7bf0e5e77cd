#include "runtime/trace/trace.h"

#include <algorithm>
#include <iostream>
#include <map>

#include "diagnostics/fingerprint.h"
#include "runtime/exec/conditions.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

int64_t role_of(const Slot& slot) {
  return (slot.temporary() ? 0 : slot.output() ? 1 : 2) | (slot.written() && slot.defined ? 4 : 0);
}

int64_t failure_traits(const Record& record) {
  return int64_t{record.guard + 1} << 3 | static_cast<int64_t>(record.write_kind) << 1 |
         int64_t{record.signature->has_checks};
}

// Hands out the numbers in the order that `Trace::describe` lists them.
class NumberReader {
 public:
  NumberReader(ir::Tape& tape, const Words& numbers) : tape_(tape), numbers_(numbers) {}

  ir::Int next() {
    const size_t position = position_++;
    return tape_.input(position, numbers_[position]);
  }

  ir::Shape next(size_t count) {
    ir::Shape shape(count);
    for (ir::Int& number : shape) number = next();
    return shape;
  }

 private:
  ir::Tape& tape_;
  const Words& numbers_;
  size_t position_ = 0;
};

// For each record, the background calls that can start right after it, as no later one touches
// their buffers before they do. That is how communication overlaps a backward pass.
std::multimap<int, int> hoist_calls(const Trace& trace) {
  std::multimap<int, int> hoisted;
  std::vector<int> last_touch(trace.slots.size(), -1);
  for (int index = 0; index < std::ssize(trace.records); ++index) {
    const Record& record = trace.records[index];
    const std::span used = trace.operands_of(record);
    int place = index;
    if (record.signature->background == Signature::Call::Starts) {
      place = -1;
      for (const Operand& operand : used) place = std::max(place, last_touch[operand.slot]);
      hoisted.emplace(place, index);
    }
    for (const Operand& operand : used) last_touch[operand.slot] = place;
  }
  return hoisted;
}

}  // namespace

void Trace::clear() {
  records.clear();
  operands.clear();
  scalars.clear();
  slots.clear();
  work = 0;
  early = false;
}

void Trace::describe_exactly(Words& key) const {
  key.assign(1, std::ssize(records));
  for (const Record& record : records)
    key.insert(key.end(), {record.signature->id, failure_traits(record)});
  for (const Operand& operand : operands) key.insert(key.end(), {operand.slot, operand.offset});
  for (const Slot& slot : slots) key.push_back(slot.buffer->bytes << 3 | role_of(slot));
}

void Trace::describe(Words& structure, Words& numbers) const {
  const auto append = [](Words& to, const Words& words) {
    to.insert(to.end(), words.begin(), words.end());
  };
  structure.assign(1, std::ssize(slots));
  numbers.clear();
  for (const Slot& slot : slots) {
    structure.push_back(role_of(slot));
    numbers.push_back(slot.buffer->bytes);
  }
  for (const Record& record : records) {
    const Signature& signature = *record.signature;
    structure.insert(structure.end(), {failure_traits(record), std::ssize(signature.structure)});
    append(structure, signature.structure);
    const Operand* operand = operands.data() + record.first_operand;
    for (const Signature::Geometry& geometry : signature.operands) {
      const bool covers = geometry.written && geometry.bytes >= slots[operand->slot].buffer->bytes;
      structure.push_back(operand->slot << 2 | int{covers} << 1 | int{geometry.read});
      if (signature.lowered) {
        append(numbers, geometry.sizes);
        append(numbers, geometry.strides);
        numbers.push_back(operand->offset);
      }
      ++operand;
    }
    append(numbers, signature.numbers);
  }
}

ir::Graph Trace::lower(ir::Tape& tape, const Words& numbers) const {
  ir::Builder builder;
  NumberReader reader(tape, numbers);
  std::vector<ir::NodeId> buffers;
  for (int i = 0; i < std::ssize(slots); ++i) {
    const int64_t index = slots[i].temporary() ? ir::kScratchBuffer : i;
    buffers.push_back(builder.declare_buffer(index, reader.next()));
    if (!slots[i].written()) builder.freeze(buffers.back());
  }
  const Conditions conditions(*this);
  std::map<int, int> numbered = {{Conditions::kNever, 0}};  // as the graph numbers them
  const auto set_condition = [&](int64_t slot, int condition) {
    const auto [known, is_new] = numbered.try_emplace(condition);
    if (is_new) known->second = builder.add_condition(conditions.records_of(condition));
    builder.set_condition(buffers[slot], known->second);
  };
  const auto add_record = [&](int index) {
    const Signature& signature = *records[index].signature;
    const std::span used = operands_of(records[index]);
    builder.begin_record(index);
    if (dumps(kDumpTrace)) {
      std::cerr << index << ": " << signature.name << ' ' << describe_operands(signature) << '\n';
    }
    std::vector<int64_t> written;
    std::vector<bool> first_write;
    std::vector<ir::NodeId> touched;
    std::vector<ir::Place> places;
    for (size_t i = 0; i < used.size(); ++i) {
      const Signature::Geometry& geometry = signature.operands[i];
      touched.push_back(buffers[used[i].slot]);
      first_write.push_back(geometry.written && std::ranges::count(written, used[i].slot) == 0);
      if (first_write.back()) written.push_back(used[i].slot);
      if (first_write.back() && slots[used[i].slot].output())
        set_condition(used[i].slot, conditions.of_operand[records[index].first_operand + i]);
      if (!signature.lowered) continue;
      ir::Shape sizes = reader.next(geometry.sizes.size());
      ir::Shape strides = reader.next(geometry.sizes.size());
      places.push_back({touched.back(), geometry.dtype,
                        ir::make_window(std::move(sizes), std::move(strides), reader.next())});
    }
    if (signature.lowered) {
      signature.lower(places, reader.next(signature.numbers.size()), records[index].first_scalar);
    } else {
      builder.call(index, touched, first_write);
    }
    for (int64_t slot : written) {
      if (slots[slot].last_write > index) continue;
      if (slots[slot].output()) {
        builder.keep(buffers[slot]);
      } else {
        builder.freeze(buffers[slot]);
      }
    }
  };
  const std::multimap<int, int> hoisted = hoist_calls(*this);
  auto call = hoisted.begin();
  for (int index = 0; index < std::ssize(records); ++index) {
    for (; call != hoisted.end() && call->first < index; ++call) add_record(call->second);
    if (records[index].signature->background != Signature::Call::Starts) add_record(index);
  }
  if (dumps(kDumpLowered)) std::cerr << ir::to_string(builder.graph());
  return builder.finish();
}

}  // namespace tarry::runtime
