#include "runtime/exec/launch.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/exec/device.h"
#include "runtime/exec/execution.h"
#include "support/fault_injection.h"

namespace tarry::runtime {
namespace {

std::vector<int> range(int begin, int end) {
  std::vector<int> numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

int op_count(const Execution& execution) {
  return static_cast<int>(execution.bound.program->dependences.ops.size());
}

void prepare_to_run(const Execution& execution) {
  faults::launch.check();
  for (int op = 0; execution.has_failures() && op < op_count(execution); ++op) {
    if (Buffer* gradient = execution.propagation.gradient_to_restart(execution.in_launch(op)))
      std::memset(gradient->device.map(*gradient, MapMode::Write), 0, gradient->bytes);
  }
}

void run_binding(Execution& execution) {
  if (execution.observer == nullptr) Executor::share_device(execution.bound.binding->load());
  const Stopwatch watch(stats().run_seconds);
  execution.bound.binding->run(execution);
}

bool skips_ops(const Execution& execution) {
  return execution.has_failures() &&
         std::ranges::any_of(range(0, op_count(execution)),
                             [&](int op) { return execution.skips(op); });
}

// The split point nearest to the middle that does not divide a guarded group, or -1.
int middle_of(std::span<const Record> records) {
  const int count = static_cast<int>(records.size());
  int best = -1;
  for (int i = 1; i < count; ++i) {
    const bool divides = records[i].guard >= 0 && records[i].guard == records[i - 1].guard;
    if (!divides && (best < 0 || std::abs(2 * i - count) < std::abs(2 * best - count))) best = i;
  }
  return best;
}

class TraceLaunch {
 public:
  TraceLaunch(const Trace& trace, Stream& stream)
      : trace_(trace),
        stream_(stream),
        propagation_(
            trace.buffers(), [&trace] { return Dependences(trace); }, trace.raises_before) {}

  FailurePtr run() {
    const int count = static_cast<int>(trace_.records.size());
    propagation_.any() ? run_range(0, count) : run_part(trace_, {0, count, range(0, count)});
    return propagation_.finish();
  }

 private:
  // The records from `begin` to `end`, without those that are known to be skipped.
  struct Part {
    int begin, end;
    std::vector<int> ops = {};
    std::vector<int> unfinished_slots = {};  // its slots that a later part writes
  };
  struct Lifetime {
    int first = INT32_MAX, last = -1;  // the records that use the slot
    int index = -1;                    // in the part that is being made
  };

  void run_range(int begin, int end) {
    Executor::hold_device();
    if (lifetimes_.empty()) find_lifetimes();
    Part part{begin, end};
    if (const Trace trace = select(part); !part.ops.empty()) run_part(trace, part);
    for (int op = begin; op < end; ++op) {
      for (const Operand& operand : trace_.operands_of(trace_.records[op])) {
        const Slot& slot = trace_.slots[operand.slot];
        if (slot.temporary() && lifetimes_[operand.slot].last < end) slot.buffer->allocation = {};
      }
    }
  }

  void run_part(const Trace& trace, const Part& part) {
    std::vector<int> splits;
    std::optional<Allocator::Ceiling> ceiling;
    try {
      Execution::check_cancelled();
      const BoundProgram bound = stream_.device.programs.prepare(trace, splits);
      if (splits.empty()) run_program(trace, part, bound);
    } catch (const OutOfMemory& error) {
      if (const int middle = middle_of(trace.records); middle >= 0 && error.harmless) {
        for (const Slot& slot : trace.slots) {
          if (!slot.defined && slot.written()) slot.buffer->allocation = {};
        }
        splits = {middle};
        ceiling.emplace(stream_.device.allocator);
      } else {
        propagation_.fail(part.ops, std::current_exception());
      }
    } catch (...) {
      propagation_.fail(part.ops, std::current_exception());
    }
    if (splits.empty()) {
      for (int op : propagation_.any() ? part.ops : std::span<const int>()) skip_if_due(op);
      return;
    }
    int begin = part.begin;
    for (int split : splits) run_range(std::exchange(begin, part.ops[split]), part.ops[split]);
    run_range(begin, part.end);
  }

  void run_program(const Trace& trace, const Part& part, const BoundProgram& bound) {
    const Arguments arguments = arguments_of(trace, *bound.program);
    Execution execution{.bound = bound,
                        .arguments = arguments,
                        .propagation = propagation_,
                        .stream = &stream_,
                        .waiters = trace.early ? &stream_.device.executor.waiters() : nullptr,
                        .launch_ops = part.ops,
                        .unfinished_slots = part.unfinished_slots};
    prepare_to_run(execution);
    const auto observer = listener().on_run(trace, *bound.program, stream_.device);
    execution.observer = observer.get();
    run_binding(execution);
    if (execution.has_specialised) listener().on_specialised(trace);
    if (observer) observer->on_finish(skips_ops(execution));
  }

  bool skip_if_due(int op) const {
    if (propagation_.skips(op)) trace_.records[op].signature->skip();
    return propagation_.skips(op);
  }

  void find_lifetimes() {
    lifetimes_.resize(trace_.slots.size());
    for (int op = 0; op < std::ssize(trace_.records); ++op) {
      for (const Operand& operand : trace_.operands_of(trace_.records[op])) {
        Lifetime& lifetime = lifetimes_[operand.slot];
        lifetime.first = std::min(lifetime.first, op);
        lifetime.last = op;
      }
    }
  }

  // Fills in `part` and builds its trace. Slots are renumbered, so that parts with the same
  // structure share a program.
  Trace select(Part& part) {
    Trace trace{.threads = trace_.threads, .early = trace_.early, .site = trace_.site};
    std::vector<int64_t> sources;
    const auto slot_for = [&](int64_t source, int op) {
      Lifetime& lifetime = lifetimes_[source];
      if (lifetime.index >= 0) return lifetime.index;
      const Slot& slot = trace_.slots[source];
      lifetime.index = static_cast<int>(sources.size());
      sources.push_back(source);
      trace.slots.push_back({.buffer = share(*slot.buffer),
                             .defined = slot.defined || lifetime.first < op,
                             .held = slot.held || lifetime.last >= part.end});
      if (slot.last_write >= part.end) part.unfinished_slots.push_back(lifetime.index);
      return lifetime.index;
    };
    for (int op = part.begin; op < part.end; ++op) {
      if (skip_if_due(op)) continue;
      const Record& source = trace_.records[op];
      part.ops.push_back(op);
      Record& record = trace.records.emplace_back(source);
      record.first_operand = static_cast<int>(trace.operands.size());
      record.first_scalar = static_cast<int>(trace.scalars.size());
      for (const Operand& operand : trace_.operands_of(source)) {
        const int slot = slot_for(operand.slot, op);
        if (source.signature->operands[trace.operands.size() - record.first_operand].written)
          trace.slots[slot].last_write = static_cast<int>(trace.records.size()) - 1;
        trace.operands.push_back({slot, operand.offset});
      }
      if (source.guard >= 0) record.guard = slot_for(source.guard, op);
      std::ranges::copy(trace_.scalars_of(source), std::back_inserter(trace.scalars));
    }
    for (int64_t source : sources) lifetimes_[source].index = -1;
    return trace;
  }

  const Trace& trace_;
  Stream& stream_;
  ErrorPropagation propagation_;
  std::vector<Lifetime> lifetimes_;  // computed only if the launch is split
};

}  // namespace

FailurePtr run(const ProgramLaunch& launch, Stream& stream) {
  const Program& program = *launch.bound.program;
  const std::vector<Buffer*>& buffers = launch.arguments.buffers;
  ErrorPropagation propagation(buffers, [&] { return program.dependences; }, launch.raises_before);
  Execution execution{launch.bound, launch.arguments, propagation, &stream};
  try {
    for (const Buffer* buffer : skips_ops(execution) ? buffers : std::span<Buffer* const>()) {
      if (buffer->status.contents != Status::Contents::Valid)
        std::rethrow_exception(buffer->status.failure->error);
    }
    prepare_to_run(execution);
    run_binding(execution);
  } catch (...) {
    propagation.fail(range(0, op_count(execution)), std::current_exception());
    for (const Arguments::Callee& callee : launch.arguments.callees) callee.signature->skip();
  }
  return propagation.finish();
}

FailurePtr run(const Trace& trace, Stream& stream) { return TraceLaunch(trace, stream).run(); }

}  // namespace tarry::runtime
