// What the runtime needs from the program that it is embedded in.
#pragma once

#include <functional>
#include <string>

namespace tarry {

// A line of the user's program. Sites live for good, and equal ones have one address.
struct Site {
  std::string file;
  int line = 0;
  const Site* library = nullptr;  // where the call went on to, if into an installed package
};

inline std::string to_string(const Site* site) {
  if (site == nullptr) return "an unknown line";
  const std::string own = site->file + ":" + std::to_string(site->line);
  return site->library == nullptr ? own : own + " (in " + to_string(site->library) + ")";
}

struct Host {
  // Runs `wait` while other threads can use the interpreter.
  void (*unblocked)(const std::function<void()>& wait) = [](const auto& wait) { wait(); };
  // Throws if the user has asked to stop.
  void (*check_interrupts)() = [] {};
  // How many threads the caller wants for its programs.
  int (*thread_count)() = [] { return 1; };
  // Whether the caller's ops are part of neither a backward pass nor a forward pass for one.
  bool (*is_inferring)() = [] { return false; };
  // These two take the interpreter's lock: not for the worker, nor under the runtime's.
  const Site* (*caller)() = []() -> const Site* { return nullptr; };
  void (*warn)(const Site& site, const std::string& message) = [](const auto&, const auto&) {};
};

inline Host& host() {
  static Host instance;
  return instance;
}

}  // namespace tarry
