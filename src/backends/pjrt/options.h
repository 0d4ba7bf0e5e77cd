// A client's options as words of a command line, such as `int:cpu_device_count=2`.
#pragma once

#include <span>

#include "backends/pjrt/plugin.h"

namespace tarry::pjrt {

std::vector<std::string> to_words(const Options& options);
// The types are string, bool, int, ints (between commas) and float. Throws std::invalid_argument.
Options from_words(std::span<const char* const> words);

}  // namespace tarry::pjrt
