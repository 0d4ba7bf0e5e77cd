// Every setting, in one table. `TARRY_<NAME>` in the environment gives a setting its first value.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace tarry {

class Setting {
 public:
  enum class Type : uint8_t { Integer, Choice, Path, Name };

  Setting(const char* name, int64_t initial, int64_t low, int64_t high, const char* description);
  // The first choice is the default.
  Setting(const char* name, std::vector<std::string> choices, const char* description);
  Setting(const char* name, std::string text, const char* description, Type type = Type::Path);

  // An integer's value, or a choice's position.
  int64_t number() const { return number_.load(std::memory_order_relaxed); }
  std::string text() const;
  // Throws std::invalid_argument, with the setting's name and range.
  void set(const std::string& text, const std::string& source = "tarry.config");
  // "default", the variable that gave it its value, or "tarry.config".
  std::string source() const;
  std::string range() const;
  // Reads the setting's environment variable, unless it is unchanged since the last call.
  void read_environment();

  const std::string name, description;
  const Type type;
  const std::string initial;
  std::vector<std::string> aliases;  // PyTorch/XLA's variables, which `TARRY_<NAME>` outranks

 private:
  int64_t low_ = 0, high_ = 0;
  std::vector<std::string> choices_;
  std::atomic<int64_t> number_ = 0;
  std::string text_ = initial, source_ = "default", last_read_;
};

struct Settings {
  Settings();
  std::vector<Setting*> all();
  void read_environment();

  Setting device, probe_seconds, register_installed_plugins, max_inflight_computations,
      max_pending_ops, max_pending_bytes, early_launch_bytes, max_cached_ops, memory_limit,
      max_packed_bytes, cache_dir, max_cache_bytes, max_isa, cores, winograd, cpu_ranks, sync_waits,
      log_cuts, guard_pages, mode, dump;
};

// The choices of `dump`.
enum Dump : uint8_t {
  kDumpNothing,
  kDumpTrace,
  kDumpLowered,
  kDumpGraph,
  kDumpPlan,
  kDumpKernels,
  kDumpAssembly,
  kDumpAll,
  kDumpTimes,
  kDumpTasks
};
enum Mode : uint8_t { kLazy, kEager, kCheck };

enum GuardPages : uint8_t { kNoGuard, kGuardAfter, kGuardBefore };

Settings& settings();

// The values of the variables in which a plugin's compiler looks for its flags.
std::string plugin_flags();

inline bool dumps(Dump stage) {
  const int64_t wanted = settings().dump.number();
  return wanted == stage || (wanted == kDumpAll && stage < kDumpAll);
}

}  // namespace tarry
