#include "runtime/trace/lower.h"

#include <algorithm>
#include <iostream>

#include "support/settings.h"

namespace tarry::runtime {
namespace {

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

// Maps each record to the asynchronous calls that can be hoisted to just after it, because it is
// the last to touch their buffers. This lets communication overlap with a backward pass.
std::multimap<int, int> hoist_calls(const Trace& trace) {
  std::multimap<int, int> hoisted;
  std::vector<int> last_touch(trace.slots.size(), -1);
  for (int index = 0; index < std::ssize(trace.records); ++index) {
    const Record& record = trace.records[index];
    const std::span used = trace.operands_of(record);
    int place = index;
    if (record.signature->async == Signature::Async::Start) {
      place = -1;
      for (const Operand& operand : used) place = std::max(place, last_touch[operand.slot]);
      hoisted.emplace(place, index);
    }
    for (const Operand& operand : used) last_touch[operand.slot] = place;
  }
  return hoisted;
}

}  // namespace

ir::Graph lower(const Trace& trace, const Conditions& conditions, ir::Tape& tape,
                const Words& numbers) {
  const std::vector<Slot>& slots = trace.slots;
  const std::vector<Record>& records = trace.records;
  ir::Builder builder;
  NumberReader reader(tape, numbers);
  std::vector<ir::NodeId> buffers;
  for (int i = 0; i < std::ssize(slots); ++i) {
    const int64_t index = slots[i].temporary() ? ir::kScratchBuffer : i;
    buffers.push_back(builder.declare_buffer(index, reader.next()));
    if (!slots[i].written()) builder.freeze(buffers.back());
  }
  const std::vector<bool> repeated = trace.repeated_windows();
  std::vector<ir::Window> last_window(slots.size());
  std::map<int, int> numbered = {{Conditions::kNever, 0}};  // as the graph numbers them
  const auto set_condition = [&](int64_t slot, int condition) {
    const auto [known, is_new] = numbered.try_emplace(condition);
    if (is_new) known->second = builder.add_condition(conditions.records_of(condition));
    builder.set_condition(buffers[slot], known->second);
  };
  const auto add_record = [&](int index) {
    const Signature& signature = *records[index].signature;
    const std::span used = trace.operands_of(records[index]);
    builder.begin_record(index, signature.precision);
    if (dumps(kDumpTrace)) {
      std::cerr << index << ": " << signature.name << ' ' << describe_operands(signature) << '\n';
    }
    std::vector<int64_t> written;
    std::vector<bool> first_write;
    std::vector<ir::NodeId> touched;
    std::vector<ir::Place> places;
    for (size_t i = 0; i < used.size(); ++i) {
      const OperandType& type = signature.operands[i];
      touched.push_back(buffers[used[i].slot]);
      first_write.push_back(type.written && std::ranges::count(written, used[i].slot) == 0);
      if (first_write.back()) written.push_back(used[i].slot);
      if (first_write.back() && slots[used[i].slot].output())
        set_condition(used[i].slot, conditions.of_write(index, i));
      if (!signature.lowered) continue;
      ir::Window& window = last_window[used[i].slot];
      if (!repeated[records[index].first_operand + i]) {
        ir::Shape sizes = reader.next(type.sizes.size());
        ir::Shape strides = reader.next(type.sizes.size());
        window = ir::make_window(std::move(sizes), std::move(strides), reader.next());
      }
      places.push_back({touched.back(), type.dtype, window});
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
  const std::multimap<int, int> hoisted = hoist_calls(trace);
  auto call = hoisted.begin();
  for (int index = 0; index < std::ssize(records); ++index) {
    for (; call != hoisted.end() && call->first < index; ++call) add_record(call->second);
    if (records[index].signature->async != Signature::Async::Start) add_record(index);
  }
  if (dumps(kDumpLowered)) std::cerr << ir::to_string(builder.graph());
  return builder.finish();
}

}  // namespace tarry::runtime
