// What a vendor tells Tarry about a PJRT library. Python subclasses it as `tarry.DevicePlugin`.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace tarry::pjrt {

using Option = std::variant<std::string, bool, int64_t, std::vector<int64_t>, float>;
using Options = std::map<std::string, Option>;

class DevicePlugin {
 public:
  virtual ~DevicePlugin() = default;

  virtual std::string library_path() const = 0;
  // Called each time a client is about to be created.
  virtual Options client_create_options() const { return {}; }
  // Whether the clients of several processes have to find each other through a KeyValueStore.
  virtual bool requires_xla_coordinator() const { return false; }

  // The rest is for `launch`, which configures one process per chip before it creates a client.
  virtual int physical_chip_count() const { return 1; }
  virtual int host_index() const { return 0; }
  virtual void configure_single_process() {}
  virtual void configure_multiprocess(int /*local_rank*/, int /*local_world_size*/) {}
};

// A plugin may use it from any thread.
class KeyValueStore {
 public:
  virtual ~KeyValueStore() = default;
  virtual void put(const std::string& key, const std::string& value) = 0;
  // Returns nullopt if no process puts the key within `patience`.
  virtual std::optional<std::string> get(const std::string& key,
                                         std::chrono::milliseconds patience) = 0;
};

}  // namespace tarry::pjrt
