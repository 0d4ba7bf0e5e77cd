// A capture whose random ops draw the next numbers of their generators at each replay.
#pragma once

#include "runtime/record/capture.h"
#include "torch/device/generator.h"

namespace tarry::aten {

class Capture : public runtime::Capture {
 public:
  using runtime::Capture::Capture;
  using runtime::Capture::Created;

  // The op that this thread has just recorded has the draw's stream as its last two scalars.
  static void note(const Draw& draw);

  // A capture that diverts leaves the generators as it found them.
  void end() override;
  Created replay(std::span<runtime::Buffer* const> arguments = {}) const;

 private:
  struct Use {
    Draw first;
    uint64_t count = 0;  // how far one replay advances the generator
  };
  // Draws keep their distances, since activation checkpointing rewinds a generator to repeat some.
  struct Site {
    size_t scalar, use;
    uint64_t distance;
  };

  static Capture* current() { return dynamic_cast<Capture*>(runtime::Capture::current()); }
  void note(const Draw& draw, size_t scalar);

  std::vector<Use> uses_;
  std::vector<Site> sites_;
};

}  // namespace tarry::aten
