// Registers Tarry as a PyTorch device, and implements PyTorch's device interfaces.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/DispatchKey.h>
#include <c10/util/Exception.h>

#include <functional>
#include <optional>

#include "runtime/memory/allocator.h"
#include "runtime/memory/failure.h"

namespace tarry::aten {

// PyTorch's own XLA key is hard-wired to have no strides and no storage.
constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKey kDispatchKey = c10::DispatchKey::PrivateUse1;
constexpr const char* kDeviceName = "xla";

// This thread's current device, on which new tensors are made.
c10::Device device();
// Returns 1 until the hardware has started, because autograd's query must not start a plugin.
int device_count();
// `start` has to choose the hardware or throw. It is called for each new tensor until it succeeds.
void on_first_use(std::function<void()> start);
void start_hardware();

// Makes a device the current one for its lifetime. One without an index changes nothing.
class OnDevice {
 public:
  explicit OnDevice(std::optional<c10::Device> wanted);
  ~OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  c10::DeviceIndex outer_;
};

// Makes the device known to PyTorch. It starts no thread.
void register_device();

// Gives the runtime's errors the types that PyTorch turns into the right Python exceptions.
template <typename Body>
auto with_torch_errors(const Body& body) {
  try {
    return body();
  } catch (const runtime::IndexError& error) {
    C10_THROW_ERROR(IndexError, error.what());
  } catch (const runtime::OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  }
}

}  // namespace tarry::aten
