// Runs one launch on its stream. Both functions return the new failure to report, if any.
#pragma once

#include "runtime/exec/program.h"

namespace tarry::runtime {

struct ProgramLaunch {
  BoundProgram bound;
  Arguments arguments;
  std::vector<BufferRef> references;
  uint64_t raises_before;
};

// A compiled program cannot drop ops or be split, so all of its ops fail if one of them depends on
// an earlier failure, or if memory runs out.
FailurePtr run(const ProgramLaunch& launch, Stream& stream);

// A trace usually runs as one program. It is split where trace/conditions.h requires, and halved if
// memory runs out. Ops that an earlier failure skips are left out.
FailurePtr run(const Trace& trace, Stream& stream);

}  // namespace tarry::runtime
