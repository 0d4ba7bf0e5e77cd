// Runs one launch on its stream. Both functions return the failure to report, if there is a new
// one.
#pragma once

#include "runtime/exec/program.h"

namespace tarry::runtime {

struct ProgramLaunch {
  BoundProgram bound;
  Arguments arguments;
  std::vector<BufferRef> references;
  uint64_t raises_before;
};

// A program cannot leave out ops or be divided, so all of its ops fail if one depends on an earlier
// failure, or if memory runs out.
FailurePtr run(const ProgramLaunch& launch, Stream& stream);

// A trace is usually one program. It is run in parts where trace/conditions.h asks for that,
// without the ops that an earlier failure skips, and in halves if memory runs out.
FailurePtr run(const Trace& trace, Stream& stream);

}  // namespace tarry::runtime
