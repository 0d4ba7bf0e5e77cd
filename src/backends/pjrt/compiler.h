// Finds the executable for a StableHLO text: in memory, on disk, or from the plugin's compiler.
#pragma once

#include "backends/pjrt/client.h"
#include "backends/pjrt/stablehlo/module.h"
#include "support/lru.h"

namespace tarry::pjrt {

struct Compiled {
  Loaded program;
  std::vector<Tiling> results;  // empty unless it is partitioned
};

// Only the launch that holds the device may use it. The device is released during a compile.
class Compiler {
 public:
  explicit Compiler(const Client& client) : client_(client) {}

  // Sets `is_new` if it was not in memory.
  std::shared_ptr<const Compiled> executable_for(const Module& module, const Target& target,
                                                 bool& is_new);

 private:
  Loaded load_or_compile(const std::string& text, const std::string& options) const;

  const Client& client_;
  Lru<std::string, std::shared_ptr<const Compiled>> loaded_;
};

// Whether the plugin partitions with Shardy. It compiles a small program to find out.
bool has_shardy(const Client& client);

}  // namespace tarry::pjrt
