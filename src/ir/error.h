// The two ways in which compiling can stop: an op that its lowering declines, and our own bugs.
#pragma once

#include <source_location>
#include <stdexcept>
#include <string>

namespace tarry::ir {

// A lowering does not cover these arguments. The op then runs as an ATen call, which also raises
// eager's own error if the arguments are wrong.
struct Declined : std::exception {
  const char* what() const noexcept override { return "tarry: a lowering declined its arguments"; }
};

inline void require(bool condition) {
  if (!condition) throw Declined();
}

struct InternalError : std::logic_error {
  using std::logic_error::logic_error;
};

[[noreturn]] inline void fail(const std::string& what,
                              std::source_location at = std::source_location::current()) {
  throw InternalError("tarry: internal error in " + std::string(at.function_name()) + ": " + what);
}

inline void ensure(bool condition, const char* what,
                   std::source_location at = std::source_location::current()) {
  if (!condition) fail(what, at);
}

}  // namespace tarry::ir
