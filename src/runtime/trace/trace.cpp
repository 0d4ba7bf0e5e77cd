#include "runtime/trace/trace.h"

#include <utility>

namespace tarry::runtime {
namespace {

int64_t role_of(const Slot& slot) {
  return (slot.temporary() ? 0 : slot.output() ? 1 : 2) | (slot.written() && slot.defined ? 4 : 0);
}

int64_t failure_traits(const Record& record) {
  return int64_t{record.guard + 1} << 3 | static_cast<int64_t>(record.write_kind) << 1 |
         int64_t{record.signature->has_checks};
}

}  // namespace

std::string describe_operands(const Signature& signature) {
  std::string read, written;
  for (const OperandType& operand : signature.operands) {
    std::string sizes;
    for (int64_t size : operand.sizes) sizes += (sizes.empty() ? "" : ",") + std::to_string(size);
    std::string& list = operand.written ? written : read;
    list +=
        (list.empty() ? "" : ", ") + std::string(ir::name_of(operand.dtype)) + "[" + sizes + "]";
  }
  return read + (read.empty() ? "-> " : " -> ") + written;
}

std::span<const int64_t> Trace::scalars_of(const Record& record) const {
  const size_t end = &record == &records.back() ? scalars.size() : (&record + 1)->first_scalar;
  return std::span(scalars).first(end).subspan(record.first_scalar);
}

Words Trace::offsets_of(const Record& record) const {
  Words offsets;
  for (const Operand& operand : operands_of(record)) offsets.push_back(operand.offset);
  return offsets;
}

std::vector<Buffer*> Trace::buffers() const {
  std::vector<Buffer*> all(slots.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = slots[i].buffer.get();
  return all;
}

std::vector<bool> Trace::repeated_windows() const {
  std::vector<bool> repeated(operands.size());
  std::vector<const OperandType*> last_whole(slots.size());
  for (const Record& record : records) {
    const Signature& signature = *record.signature;
    for (size_t i = 0; signature.lowered && i < signature.operands.size(); ++i) {
      const OperandType& type = signature.operands[i];
      const auto [slot, offset] = operands[record.first_operand + i];
      const bool whole = offset == 0 && type.bytes == slots[slot].buffer->bytes;
      const OperandType* last = std::exchange(last_whole[slot], whole ? &type : nullptr);
      repeated[record.first_operand + i] =
          whole && last != nullptr && last->sizes == type.sizes && last->strides == type.strides;
    }
  }
  return repeated;
}

void Trace::clear() {
  records.clear();
  operands.clear();
  scalars.clear();
  slots.clear();
  work = 0;
  has_calls = early = false;
}

void Trace::describe_exactly(Words& key) const {
  key = {threads, std::ssize(records)};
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
  const std::vector<bool> repeated = repeated_windows();
  for (const Slot& slot : slots) {
    structure.push_back(role_of(slot));
    numbers.push_back(slot.buffer->bytes);
  }
  for (const Record& record : records) {
    const Signature& signature = *record.signature;
    structure.insert(structure.end(), {failure_traits(record), std::ssize(signature.structure)});
    append(structure, signature.structure);
    const Operand* operand = operands.data() + record.first_operand;
    for (const OperandType& type : signature.operands) {
      const bool covers = type.written && type.bytes >= slots[operand->slot].buffer->bytes;
      const bool repeats = repeated[operand - operands.data()];
      structure.push_back(operand->slot << 3 | int{repeats} << 2 | int{covers} << 1 |
                          int{type.read});
      if (signature.lowered && !repeats) {
        append(numbers, type.sizes);
        append(numbers, type.strides);
        numbers.push_back(operand->offset);
      }
      ++operand;
    }
    append(numbers, signature.numbers);
  }
}

}  // namespace tarry::runtime
