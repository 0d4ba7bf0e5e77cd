// The bindings for splitting tensors over a process's devices. Python has checked the arguments.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "runtime/record/recorder.h"
#include "torch/device/storage.h"
#include "torch/ops/lowering.h"

namespace tarry {
namespace {

namespace py = pybind11;

// `whole` is contiguous, and covers its storage.
void shard(const at::Tensor& whole, Words mesh, Words devices, std::vector<Words> axes) {
  runtime::Buffer& buffer = aten::buffer_of(whole.storage());
  const ir::DType dtype = ops::from_scalar_type(static_cast<int>(whole.scalar_type()));
  if (dtype == ir::DType::Opaque) return;  // only the host computes with it
  buffer.device.shard(
      buffer,
      {dtype, whole.sizes().vec(), {{std::move(mesh), std::move(devices)}, std::move(axes)}});
}

py::tuple sharding_of(const at::Tensor& tensor) {
  runtime::Buffer& buffer = aten::buffer_of(tensor.storage());
  const auto [dtype, sizes, sharding] = buffer.device.sharding_of(buffer);
  return py::make_tuple(sizes, sharding.mesh.shape, sharding.mesh.devices, sharding.axes);
}

bool has_pending_write(const at::Tensor& tensor) {
  const Lock lock = runtime::lock_runtime();
  return runtime::Recorder::conflicting(aten::buffer_of(tensor.storage()), false) != nullptr;
}

}  // namespace

void bind_sharding(py::module_& module) {
  module.def("partition", [] { runtime::devices()[0]->partition(); });
  module.def("shard", shard);
  module.def("sharding_of", sharding_of);
  module.def("has_pending_write", has_pending_write);
}

}  // namespace tarry
