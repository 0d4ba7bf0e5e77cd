// The back end for any hardware that has a PJRT plugin.
#pragma once

#include "backends/pjrt/plugin.h"
#include "runtime/exec/device.h"

namespace tarry::pjrt {

struct Connection {
  std::vector<runtime::Device*> devices;
  std::string device_kind;
};

// Loads the library and creates its client, both for good. It takes as long as the plugin does.
Connection connect(const std::string& library_path, const Options& options,
                   KeyValueStore* store = nullptr);

// What a plugin would be given for the trace: one module, or several if the host has to run ops
// between them. It needs no plugin.
std::string stablehlo_of(const runtime::Trace& trace);

}  // namespace tarry::pjrt
