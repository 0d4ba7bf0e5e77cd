// Turns a trace into a graph.
#pragma once

#include "runtime/trace/conditions.h"

namespace tarry::runtime {

// `numbers` are those of `Trace::describe`. They become the inputs of `tape`, which is recording.
ir::Graph lower(const Trace& trace, const Conditions& conditions, ir::Tape& tape,
                const Words& numbers);

}  // namespace tarry::runtime
