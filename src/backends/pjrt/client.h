// The subset of a PJRT client that Tarry uses: flat arrays, and single-device programs.
#pragma once

#include <span>

#include "backends/pjrt/library.h"
#include "backends/pjrt/plugin.h"
#include "ir/dtype.h"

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
  // All that a compiled program depends on, apart from its text.
  const std::string& identity() const { return identity_; }

  // `from` must not change until the returned event has completed.
  std::pair<Array, Event> upload(const void* from, ir::DType dtype, int64_t count,
                                 int device) const;
  // Returns null if the plugin does not support uninitialised buffers.
  Array allocate(ir::DType dtype, int64_t count, int device) const;
  void download(PJRT_Buffer* array, void* to, int64_t bytes) const;
  void await(const Event& event) const;

  Loaded compile(const std::string& stablehlo) const;
  std::string serialise(const Loaded& program) const;
  Loaded deserialise(const std::string& bytes) const;
  // Returns once the program has ended.
  std::vector<Array> execute(const Loaded& program, std::span<PJRT_Buffer* const> arguments,
                             size_t results, int device) const;

 private:
  void check_fits_host(const Loaded& program) const;

  template <typename Handle>
  Owned<Handle> own(Handle* handle) const {
    return {handle, Destroy{&library_}};
  }

  Library library_;
  PJRT_Client* client_ = nullptr;
  std::vector<PJRT_Device*> devices_;
  std::string identity_;
};

}  // namespace tarry::pjrt
