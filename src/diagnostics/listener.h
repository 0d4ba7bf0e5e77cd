// Forwards the runtime's events to the journals, the `log_cuts` log, the dump of times, the `check`
// mode, the progress display, and the warning about a loop that keeps compiling.
#pragma once

namespace tarry::diagnostics {

void start_listening();

}  // namespace tarry::diagnostics
