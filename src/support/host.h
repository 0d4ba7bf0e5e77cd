// What the runtime needs from the program that it is embedded in.
#pragma once

#include <functional>
#include <string>

namespace tarry {

// A line of the user's program. Sites are interned and never freed, so compare them by address.
struct Site {
  std::string file;
  int line = 0;
  const Site* library = nullptr;  // the frame in an installed package that this line called, if any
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
  // Whether the caller has gradients disabled and is not in a backward pass.
  bool (*is_inferring)() = [] { return false; };
  // These two take the GIL, so never call them on a worker or with the runtime's lock held.
  const Site* (*caller)() = []() -> const Site* { return nullptr; };
  void (*warn)(const Site& site, const std::string& message) = [](const auto&, const auto&) {};
};

inline Host& host() {
  static Host instance;
  return instance;
}

}  // namespace tarry
