#include "runtime/exec/device.h"

#include "ir/error.h"

namespace tarry::runtime {
namespace {

std::atomic<const std::vector<Device*>*> chosen = nullptr;

}  // namespace

void choose_devices(std::vector<Device*> devices) {
  ir::ensure(chosen == nullptr, "the devices are chosen twice");
  chosen = new std::vector(std::move(devices));
}

std::span<Device* const> devices() {
  const auto* all = chosen.load(std::memory_order_acquire);
  return all != nullptr ? *all : std::span<Device* const>();
}

}  // namespace tarry::runtime
