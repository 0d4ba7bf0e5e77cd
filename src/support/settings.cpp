#include "support/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <stdexcept>

#include "support/locks.h"

namespace tarry {
namespace {

constexpr int64_t kMegabyte = 1 << 20, kMostBytes = int64_t{1} << 50;

std::string default_cache_dir() {
  const char* cache_home = std::getenv("XDG_CACHE_HOME");
  if (cache_home != nullptr && *cache_home == '/') return std::string(cache_home) + "/tarry";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? std::string(home) + "/.cache/tarry" : "";
}

}  // namespace

Settings::Settings()
    : device("device", "cpu",
             "The hardware that runs programs: cpu, or the name of a plugin. The first tensor on "
             "the device settles it.",
             Setting::Type::Name),
      probe_seconds("probe_seconds", 60, 1, 3600,
                    "Time that a plugin gets to create its client before it counts as missing."),
      register_installed_plugins("register_installed_plugins", 1, 0, 1,
                                 "Whether plugins are looked for among packages' entry points."),
      max_inflight_computations(
          "max_inflight_computations", 4, 1, 1024,
          "Programs of one thread that may be unfinished before its launch blocks."),
      max_pending_ops("max_pending_ops", 16384, 2, 1 << 24,
                      "Recorded ops at which a trace is cut without a sync."),
      max_pending_bytes("max_pending_bytes", 256 * kMegabyte, 1, kMostBytes,
                        "Bytes of dropped tensors that a trace may keep alive before it is cut."),
      early_launch_bytes(
          "early_launch_bytes", 4 * kMegabyte, 0, kMostBytes,
          "Bytes of matrices that a trace multiplies by, after which it may start to run while "
          "more is recorded. With 0 no trace does."),
      max_cached_ops("max_cached_ops", 131072, 1, 1 << 30,
                     "Total length, in ops, of the programs kept in memory."),
      memory_limit("memory_limit", 0, 0, kMostBytes, "Bytes of device memory; 0 is no limit."),
      max_packed_bytes("max_packed_bytes", 128 * kMegabyte, 0, kMostBytes,
                       "Bytes spent on rearranged copies of weights that do not change."),
      cache_dir("cache_dir", default_cache_dir(),
                "The folder for compiled kernels; empty turns the disk cache off."),
      max_cache_bytes("max_cache_bytes", 256 * kMegabyte, 0, kMostBytes,
                      "Size at which the disk cache drops its oldest kernels."),
      max_isa("max_isa", std::vector<std::string>{"native", "avx512", "avx2", "baseline"},
              "The widest instruction set to use; `avx512` leaves out AMX, and `baseline` NEON's "
              "extensions. It is read when the "
              "first program compiles."),
      cores(
          "cores", 0, 0, 512,
          "The most threads that run kernels, if `torch.set_num_threads` asks for that many; 0 is "
          "what the process's affinity and CPU quota allow. Set it before the first op."),
      winograd("winograd", 1, 0, 1,
               "Whether 3x3 convolutions may use Winograd's method, whose rounding errors depend "
               "on the largest of the 4x4 pixels around a result."),
      cpu_ranks(
          "cpu_ranks", 0, 0, 4096,
          "Ranks that `launch` starts on the CPU unless it is told; 0 is one for each NUMA node. "
          "On `xla_cpu` it is also how many devices a lone process has."),
      sync_waits("sync_waits", 0, 0, 1, "Whether every sync blocks."),
      log_cuts("log_cuts", 0, 0, 1, "Whether each cut and compile is printed to standard error."),
      guard_pages("guard_pages", std::vector<std::string>{"none", "after", "before"},
                  "Where each buffer borders on a page that faults, to find a stray kernel. "
                  "Such memory is not cached or counted."),
      mode("mode", std::vector<std::string>{"lazy", "eager", "check"},
           "For finding a wrong number: `eager` runs each op at once, and `check` compares each "
           "program with PyTorch's CPU kernels."),
      dump("dump",
           std::vector<std::string>{"nothing", "trace", "lowered", "graph", "plan", "kernels",
                                    "assembly", "all", "times", "tasks"},
           "What to print to standard error: one stage of each compile, all of them, how long "
           "each step takes, or how long each of its tasks takes if one thread runs them all.") {
  device.aliases = {"PJRT_DEVICE"};
  register_installed_plugins.aliases = {"XLA_REGISTER_INSTALLED_PLUGINS"};
  max_inflight_computations.aliases = {"XLA_TPU_MAX_INFLIGHT_COMPUTATIONS"};
  cache_dir.aliases = {"XLA_PERSISTENT_CACHE_PATH"};
  cpu_ranks.aliases = {"CPU_NUM_DEVICES"};
  sync_waits.aliases = {"XLA_SYNC_WAIT"};
  log_cuts.aliases = {"PT_XLA_DEBUG"};
}

std::vector<Setting*> Settings::all() {
  return {&device,
          &probe_seconds,
          &register_installed_plugins,
          &max_inflight_computations,
          &max_pending_ops,
          &max_pending_bytes,
          &early_launch_bytes,
          &max_cached_ops,
          &memory_limit,
          &max_packed_bytes,
          &cache_dir,
          &max_cache_bytes,
          &max_isa,
          &cores,
          &winograd,
          &cpu_ranks,
          &sync_waits,
          &log_cuts,
          &guard_pages,
          &mode,
          &dump};
}

void Settings::read_environment() {
  for (Setting* setting : all()) setting->read_environment();
}

Settings& settings() {
  static auto* const instance = new Settings();  // never destroyed: the worker may outlive main
  return *instance;
}

std::string plugin_flags() {
  std::string flags;
  for (const char* variable : {"XLA_FLAGS", "LIBTPU_INIT_ARGS"}) {
    const char* text = std::getenv(variable);
    flags += std::string(text != nullptr ? text : "") + "\n";
  }
  return flags;
}

Setting::Setting(const char* name, int64_t initial, int64_t low, int64_t high,
                 const char* description)
    : name(name),
      description(description),
      type(Type::Integer),
      initial(std::to_string(initial)),
      low_(low),
      high_(high),
      number_(initial) {}

Setting::Setting(const char* name, std::vector<std::string> choices, const char* description)
    : name(name),
      description(description),
      type(Type::Choice),
      initial(choices.front()),
      choices_(std::move(choices)) {}

Setting::Setting(const char* name, std::string text, const char* description, Type type)
    : name(name), description(description), type(type), initial(std::move(text)) {}

std::string Setting::text() const {
  const std::lock_guard lock(mutex_of(Rank::Settings));
  return text_;
}

std::string Setting::range() const {
  if (type == Type::Path) return "a path";
  if (type == Type::Name) return "a name";
  if (type == Type::Integer) {
    return "an integer from " + std::to_string(low_) + " to " + std::to_string(high_);
  }
  std::string list;
  for (const std::string& choice : choices_) list += (list.empty() ? "one of " : ", ") + choice;
  return list;
}

void Setting::read_environment() {
  std::string own = "TARRY_" + name;
  std::ranges::transform(own, own.begin(), [](unsigned char c) { return std::toupper(c); });
  std::vector<std::string> variables = {own};
  variables.insert(variables.end(), aliases.begin(), aliases.end());
  for (const std::string& variable : variables) {
    const char* text = std::getenv(variable.c_str());
    const bool may_be_empty = type == Type::Path && variable == own;
    if (text == nullptr || (*text == '\0' && !may_be_empty)) continue;
    try {
      if (last_read_ != variable + "=" + text) set(text, variable);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(variable + ": " + error.what());
    }
    last_read_ = variable + "=" + text;
    break;
  }
}

std::string Setting::source() const {
  const std::lock_guard lock(mutex_of(Rank::Settings));
  return source_;
}

void Setting::set(const std::string& given, const std::string& source) {
  std::string text = given;
  if (type != Type::Path) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  }
  const bool is_switch = type == Type::Integer && high_ == 1;
  if (is_switch && (text == "true" || text == "false")) text = text == "true" ? "1" : "0";
  int64_t number = 0;
  bool valid = text.find('\0') == std::string::npos;
  if (type == Type::Integer) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    valid = error == std::errc() && end == text.data() + text.size() && number >= low_ &&
            number <= high_;
  } else if (type == Type::Choice) {
    number = std::ranges::find(choices_, text) - choices_.begin();
    valid = number < std::ssize(choices_);
  }
  if (!valid) {
    throw std::invalid_argument("the setting " + name + " must be " + range() + ", not '" + given +
                                "'");
  }
  const std::lock_guard lock(mutex_of(Rank::Settings));
  text_ = text;
  source_ = source;
  number_ = number;
}

}  // namespace tarry
