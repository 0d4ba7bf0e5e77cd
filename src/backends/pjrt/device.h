// The back end for any hardware that has a PJRT plugin.
#pragma once

#include "backends/pjrt/plugin.h"
#include "runtime/exec/device.h"

namespace tarry::pjrt {

struct Connection {
  std::vector<runtime::Device*> devices;
  std::string device_kind;
};

// Loads the library and creates its client. Neither is ever freed, and there is no timeout.
Connection connect(const std::string& library_path, const Options& options,
                   KeyValueStore* store = nullptr);

// The StableHLO that a plugin would be given for the trace: one module, or several if fallback ops
// run on the host between them. It needs no plugin.
std::string stablehlo_of(const runtime::Trace& trace);

}  // namespace tarry::pjrt
