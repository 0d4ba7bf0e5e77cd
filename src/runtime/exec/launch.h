// Runs one launched trace. That is usually one program, but it is run in parts where conditions.h
// asks for that, without the ops that an earlier failure skips, and in halves if memory runs out.
#pragma once

#include "runtime/exec/program_cache.h"

namespace tarry::runtime {

// Returns the failure to report, if there is a new one.
FailurePtr run_launch(const Trace& trace, ProgramCache& programs, const Signals& signals);

}  // namespace tarry::runtime
