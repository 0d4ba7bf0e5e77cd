#include "torch/dispatch/placement.h"

#include "torch/device/device.h"

namespace tarry::aten {

c10::Device device_of(const Op& op, Arguments arguments) {
  std::optional<c10::Device> held, named;
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice() && argument.toDevice().type() == kDeviceType)
      named = argument.toDevice();
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (!is_on_device(tensor)) return;
      TORCH_CHECK(!held || *held == tensor.device(),
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  *held, " and ", tensor.device(), "! (when checking the arguments of ", op.name,
                  ")");
      held = tensor.device();
    });
  }
  return held.value_or(named.value_or(device()));
}

}  // namespace tarry::aten
