// The subset of a PJRT client that Tarry uses.
#pragma once

#include <span>

#include "backends/pjrt/library.h"
#include "backends/pjrt/plugin.h"
#include "backends/pjrt/protos.h"
#include "backends/pjrt/stablehlo/target.h"

namespace tarry::pjrt {

using Array = Owned<PJRT_Buffer>;
using Event = Owned<PJRT_Event>;
using Loaded = Owned<PJRT_LoadedExecutable>;

class Client {
 public:
  // The client and `store` must never be destroyed, as tensors may be freed until the process ends.
  Client(const std::string& library_path, const Options& options, KeyValueStore* store = nullptr);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  int device_count() const { return static_cast<int>(devices_.size()); }
  std::string device_kind() const;
  Dims device_ids() const;
  const Target& target() const { return target_; }
  struct Memory {
    int64_t in_use, limit;
  };
  // Empty if the plugin does not say.
  std::optional<Memory> memory(int device) const;
  // All that a compiled program depends on, apart from its text and its options.
  const std::string& identity() const { return identity_; }

  // `from` must not change until the returned event has completed.
  std::pair<Array, Event> upload(const void* from, ir::DType dtype, const Dims& dims,
                                 int device) const;
  // Returns null if the plugin does not support uninitialised buffers.
  Array allocate(ir::DType dtype, const Dims& dims, int device) const;
  void download(PJRT_Buffer* array, int64_t rank, void* to, int64_t bytes) const;
  // Lets the device read these pages directly, or ends that. Without it, uploads are copied first.
  void map_for_dma(std::span<char> pages, bool mapped) const noexcept;
  void await(const Event& event) const;

  Loaded compile(const std::string& stablehlo, const std::string& options) const;
  std::vector<Tiling> tilings_of_results(const Loaded& program) const;
  std::string serialise(const Loaded& program) const;
  Loaded deserialise(const std::string& bytes) const;

  using Arguments = std::vector<std::vector<PJRT_Buffer*>>;  // for each device
  struct Started {
    std::vector<std::vector<Array>> results;  // for each, its shards
    std::vector<Event> ended;
  };
  // Runs on `device`, or on all devices if there are arguments for several.
  Started execute(const Loaded& program, const Arguments& arguments, size_t results,
                  int device) const;

 private:
  PJRT_DeviceDescription* description_of(PJRT_Device* device) const;
  Target find_target() const;
  Owned<PJRT_Executable> executable_of(const Loaded& program) const;
  void check_fits_host(const Loaded& program) const;

  template <typename Handle>
  Owned<Handle> own(Handle* handle) const {
    return {handle, Destroy{&library_}};
  }

  Library library_;
  PJRT_Client* client_ = nullptr;
  std::vector<PJRT_Device*> devices_;
  Target target_;
  std::string identity_;
};

}  // namespace tarry::pjrt
