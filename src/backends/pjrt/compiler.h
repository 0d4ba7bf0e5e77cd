// Finds the executable for a StableHLO text: in memory, on disk, or from the plugin's compiler.
#pragma once

#include "backends/pjrt/client.h"
#include "support/lru.h"

namespace tarry::pjrt {

// Only the launch that holds the device may use it. The device is released during a compile.
class Compiler {
 public:
  explicit Compiler(const Client& client) : client_(client) {}

  std::shared_ptr<const Loaded> executable_for(const std::string& text);

 private:
  Loaded load_or_compile(const std::string& text) const;

  const Client& client_;
  Lru<std::string, std::shared_ptr<const Loaded>> loaded_;
};

}  // namespace tarry::pjrt
