#include "runtime/exec/program.h"

#include <iostream>

#include "runtime/exec/device.h"
#include "runtime/trace/lower.h"
#include "support/settings.h"

namespace tarry::runtime {

std::shared_ptr<const Program> compile(const Trace& trace, Device& device,
                                       std::vector<int>& splits) {
  static std::atomic<int64_t> compiled = 0;
  const auto program = std::make_shared<Program>();
  program->dependences = Dependences(trace);
  const Conditions conditions(program->dependences);
  splits = conditions.splits;
  if (!splits.empty()) return nullptr;

  const Stopwatch watch(stats().compile_seconds);
  const int64_t start = now();
  program->number = ++compiled;
  for (int op = 0; op < std::ssize(trace.records); ++op) {
    const Record& record = trace.records[op];
    if (!record.signature->lowered) program->calls.push_back({op, record.first_scalar});
  }
  {
    const auto compiling = listener().on_compile(trace.records.size());
    Words structure, numbers;
    trace.describe(structure, numbers);
    const ir::Tape::Recording recording(program->tape);
    ir::Graph graph = lower(trace, conditions, program->tape, numbers);
    if (dumps(kDumpGraph)) std::cerr << ir::to_string(graph);
    program->executable = device.compile(graph, trace.threads);
  }
  ++stats().programs_compiled;
  listener().on_compiled(trace, program, {start, now()});
  return program;
}

std::optional<BoundProgram> bind(const std::shared_ptr<const Program>& program,
                                 const Words& numbers, int threads) {
  const Stopwatch watch(stats().bind_seconds);
  const Timed timed(Activity::Bind);
  Words replayed;
  if (!program->tape.replay(numbers, replayed)) return std::nullopt;
  ++stats().programs_bound;
  return BoundProgram{program, program->executable->bind(replayed, threads), threads};
}

Arguments arguments_of(const Trace& trace, const Program& program) {
  Arguments arguments{trace.buffers(), trace.scalars};
  for (const Program::CallSite& site : program.calls) {
    const Record& record = trace.records[site.op];
    arguments.callees.push_back({record.signature, trace.offsets_of(record)});
  }
  return arguments;
}

}  // namespace tarry::runtime
