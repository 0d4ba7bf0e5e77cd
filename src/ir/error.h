// The two ways in which compiling can stop: an op that its lowering declines, and our own bugs.
#pragma once

#include <source_location>
#include <stdexcept>
#include <string>

namespace tarry::ir {

// A lowering does not cover these arguments. The op then runs as an ATen call, which also raises
// eager's own error if the arguments are wrong.
struct Declined : std::exception {
  Declined(int argument, std::string_view reason) : argument(argument), reason(reason) {}
  const char* what() const noexcept override { return reason.c_str(); }

  // The position in the op's schema of the argument to blame, if any. A list stands for its items.
  int argument;
  // A clause. With an argument, it reads on from "argument 'weight' ", as in "has dtype f64".
  std::string reason;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void decline(std::string_view reason,
                                                           int argument = -1) {
  throw Declined(argument, reason);
}

// Give a reason if valid arguments can fail the condition. For others, eager raises the error.
inline void require(bool condition,
                    const char* reason = "the arguments are not valid, or not covered") {
  if (!condition) decline(reason);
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
