// What the text of a program depends on, of the plugin that will compile it.
#pragma once

namespace tarry::pjrt {

struct Target {
  // An accelerator multiplies half types faster than float32, may emulate 64-bit types, and may
  // divide approximately.
  bool is_accelerator = false;
  bool has_cudnn_attention = false;
  int partitions = 1;
  bool has_shardy = true;  // if not, shardings are written for GSPMD

  bool operator==(const Target&) const = default;
};

}  // namespace tarry::pjrt
