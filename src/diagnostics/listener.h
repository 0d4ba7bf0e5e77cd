// Passes the runtime's reports on: to the journals, the log of `log_cuts`, the dump of times, the
// `check` mode, the display of progress, and the warning about a loop that keeps compiling.
#pragma once

namespace tarry::diagnostics {

void start_listening();

}  // namespace tarry::diagnostics
