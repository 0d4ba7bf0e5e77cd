// The hardware that this process runs its programs on. It is chosen once, for the first tensor.
#pragma once

#include "runtime/backend.h"

namespace tarry::runtime {

struct Hardware {
  Backend& backend;
  int devices = 1;
  bool remote = false;  // the host cannot address its memory
};

void choose_hardware(const Hardware& hardware);
// Null until it is chosen.
const Hardware* hardware();
inline bool is_remote() { return hardware() != nullptr && hardware()->remote; }
// Stands for the chosen back end, so that the engine can exist before the choice is made.
Backend& chosen_backend();

// For remote hardware: makes `memory` hold the contents, and be their only copy if `writes`.
// The host may do so while a program that reads the buffer too is moving it to the device.
void bring_to_host(Buffer& buffer, bool writes);

}  // namespace tarry::runtime
