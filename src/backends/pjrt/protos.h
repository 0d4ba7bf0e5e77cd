// The two messages of XLA's that PJRT passes in protobuf's wire format.
#pragma once

#include "backends/pjrt/stablehlo/layout.h"

namespace tarry::pjrt {

// For a program that runs on several devices at once.
struct Partitioning {
  Dims device_ids;
  bool by_shardy = true;
  std::vector<bool> open_results = {};  // those whose sharding the partitioner may choose
};

// An xla.CompileOptionsProto. Without devices, the program may run on any one of them.
std::string compile_options(const Partitioning& partitioning = {});

// Reads how each result is split, from an xla.HloModuleProtoWithConfig or an xla.HloModuleProto.
std::vector<Tiling> tilings_of_results(std::string_view module, bool has_config);

}  // namespace tarry::pjrt
