#include "runtime/exec/launch.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "diagnostics/checker.h"
#include "diagnostics/notes.h"
#include "runtime/hardware.h"
#include "support/fault_injection.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::runtime {
namespace {

void free_memory(Buffer& buffer) {
  buffer.memory = {};
  buffer.remote.reset();
  buffer.derived.reset();
}

void fill_with_zeros(Buffer& buffer) {
  if (is_remote()) bring_to_host(buffer, true);
  if (!buffer.memory) buffer.memory = device_allocator().allocate(buffer.bytes);
  std::memset(buffer.memory.data(), 0, buffer.bytes);
  buffer.derived.reset();
}

// The position nearest to the middle at which no guarded group is divided, or -1.
int middle_of(std::span<const Record> records) {
  const int count = static_cast<int>(records.size());
  int best = -1;
  for (int i = 1; i < count; ++i) {
    const bool divides = records[i].guard >= 0 && records[i].guard == records[i - 1].guard;
    if (!divides && (best < 0 || std::abs(2 * i - count) < std::abs(2 * best - count))) best = i;
  }
  return best < 0 ? -1 : records[best].position;
}

class Launch {
 public:
  Launch(const Trace& trace, ProgramCache& programs, const Signals& signals)
      : trace_(trace), programs_(programs), signals_(signals), propagation_(trace) {}

  FailurePtr run() {
    const int count = static_cast<int>(trace_.records.size());
    propagation_.any() ? run_range(0, count) : run_part(trace_, 0, count);
    return propagation_.finish();
  }

 private:
  struct Lifetime {
    int first = INT32_MAX, last = -1;  // the records that use the slot
    int index = -1;                    // in the part that is being made
  };

  void run_range(int begin, int end) {
    if (lifetimes_.empty()) find_lifetimes();
    const Trace part = select(begin, end);
    if (!part.records.empty()) run_part(part, begin, end);
    for (int position = begin; position < end; ++position) {
      for (const Operand& operand : trace_.operands_of(trace_.records[position])) {
        const Slot& slot = trace_.slots[operand.slot];
        if (slot.temporary() && lifetimes_[operand.slot].last < end) free_memory(*slot.buffer);
      }
    }
  }

  // `part` has those of the records from `begin` to `end` that are not known to be skipped.
  void run_part(const Trace& part, int begin, int end) {
    std::vector<int> splits;
    std::optional<Allocator::Ceiling> ceiling;
    try {
      if (signals_.cancelled) throw std::runtime_error("tarry: the program was cancelled at exit");
      const BoundProgram bound = programs_.prepare(part);
      for (int split : bound.splits) splits.push_back(part.records[split].position);
      if (splits.empty()) run_program(part, bound);
    } catch (const OutOfMemory& error) {
      if (const int middle = middle_of(part.records); middle >= 0 && error.harmless) {
        for (const Slot& slot : part.slots) {
          if (!slot.defined && slot.written()) free_memory(*slot.buffer);
        }
        splits = {middle};
        ceiling.emplace(device_allocator());
      } else {
        propagation_.fail(part.records, std::current_exception());
      }
    } catch (...) {
      propagation_.fail(part.records, std::current_exception());
    }
    if (splits.empty()) return finish_part(part);
    splits.push_back(end);
    for (int split : splits) run_range(std::exchange(begin, split), split);
  }

  void run_program(const Trace& part, const BoundProgram& bound) {
    faults::launch.check();
    for (const Record& record : propagation_.any() ? part.records : std::span<const Record>()) {
      if (propagation_.restarts_gradient(record))
        fill_with_zeros(*part.slots[part.operands[record.first_operand].slot].buffer);
    }
    std::optional<Checker> checker;
    if (settings().mode.number() == kCheck) checker.emplace(part, programs_);
    {
      const Stopwatch watch(stats().run_seconds);
      const RunNote note(part, bound.program->number);
      bound.binding->run(part, propagation_, signals_);
    }
    const auto is_skipped = [&](const Record& record) { return propagation_.skips(record); };
    if (checker && std::ranges::none_of(part.records, is_skipped)) checker->verify();
  }

  void finish_part(const Trace& part) const {
    for (const Slot& slot : part.slots) {
      if (slot.written()) slot.buffer->derived.reset();
    }
    for (const Record& record : propagation_.any() ? part.records : std::span<const Record>()) {
      if (propagation_.skips(record)) record.signature->skip();
    }
  }

  void find_lifetimes() {
    lifetimes_.resize(trace_.slots.size());
    for (const Record& record : trace_.records) {
      for (const Operand& operand : trace_.operands_of(record)) {
        Lifetime& lifetime = lifetimes_[operand.slot];
        lifetime.first = std::min(lifetime.first, record.position);
        lifetime.last = record.position;
      }
    }
  }

  // Slots are numbered afresh, so that parts that are alike share a program.
  Trace select(int begin, int end) {
    Trace part{.threads = trace_.threads, .early = trace_.early, .site = trace_.site};
    std::vector<int64_t> sources;
    const auto slot_for = [&](int64_t source, int position) {
      Lifetime& lifetime = lifetimes_[source];
      if (lifetime.index >= 0) return lifetime.index;
      const Slot& slot = trace_.slots[source];
      sources.push_back(source);
      part.slots.push_back({.buffer = share(*slot.buffer),
                            .defined = slot.defined || lifetime.first < position,
                            .held = slot.held || lifetime.last >= end,
                            .final = slot.last_write < end});
      return lifetime.index = static_cast<int>(sources.size()) - 1;
    };
    for (const Record& source : std::span(trace_.records).subspan(begin, end - begin)) {
      if (propagation_.skips(source)) {
        source.signature->skip();
        continue;
      }
      Record& record = part.records.emplace_back(source);
      record.first_operand = static_cast<int>(part.operands.size());
      record.first_scalar = static_cast<int>(part.scalars.size());
      for (const Operand& operand : trace_.operands_of(source)) {
        const int slot = slot_for(operand.slot, source.position);
        if (source.signature->operands[part.operands.size() - record.first_operand].written)
          part.slots[slot].last_write = static_cast<int>(part.records.size()) - 1;
        part.operands.push_back({slot, operand.offset});
      }
      if (source.guard >= 0) record.guard = slot_for(source.guard, source.position);
      const auto scalars = trace_.scalars.begin();
      part.scalars.insert(part.scalars.end(), scalars + source.first_scalar,
                          &source == &trace_.records.back()
                              ? trace_.scalars.end()
                              : scalars + trace_.records[source.position + 1].first_scalar);
    }
    for (int64_t source : sources) lifetimes_[source].index = -1;
    return part;
  }

  const Trace& trace_;
  ProgramCache& programs_;
  const Signals& signals_;
  ErrorPropagation propagation_;
  std::vector<Lifetime> lifetimes_;  // found only for a launch that is run in parts
};

}  // namespace

FailurePtr run_launch(const Trace& trace, ProgramCache& programs, const Signals& signals) {
  return Launch(trace, programs, signals).run();
}

}  // namespace tarry::runtime
