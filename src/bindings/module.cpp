// The extension module, tarry._C. Users see only what the Python package wraps around it.
#include <c10/core/InferenceMode.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>
#include <unistd.h>

#include "diagnostics/listener.h"
#include "runtime/record/host_access.h"
#include "runtime/record/record.h"
#include "runtime/record/sync.h"
#include "support/fault_injection.h"
#include "support/host.h"
#include "support/settings.h"
#include "support/stats.h"
#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/device/openmp.h"
#include "torch/device/storage.h"
#include "torch/dispatch/registry.h"
#include "torch/signature/invocation.h"

namespace tarry {

void bind_distributed(pybind11::module_& module);
void bind_plugins(pybind11::module_& module);
void bind_journal(pybind11::module_& module);
void bind_replay(pybind11::module_& module);
void bind_sharding(pybind11::module_& module);

namespace {

namespace py = pybind11;

void wait_without_gil(const std::function<void()>& wait) {
  if (Py_IsInitialized() == 0 || PyGILState_Check() == 0) return wait();
  PyThreadState* state = PyEval_SaveThread();
  try {
    wait();
  } catch (...) {
    PyEval_RestoreThread(state);
    throw;
  }
  PyEval_RestoreThread(state);
}

void check_signals() {
  if (gettid() != getpid() || Py_IsInitialized() == 0) return;  // only the main thread has them
  const py::gil_scoped_acquire gil;
  // A signal handler must see PyTorch's normal thread state, not that of the waiting kernel.
  const bool grad_mode = c10::GradMode::is_enabled();
  const c10::impl::ForceDispatchKeyGuard keys(c10::default_included_set, c10::default_excluded_set);
  const c10::InferenceMode inference(c10::InferenceMode::is_enabled());
  const c10::AutoGradMode gradients(grad_mode);
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void translate(std::exception_ptr error) {  // NOLINT(performance-unnecessary-value-param)
  try {
    aten::with_torch_errors([&] { std::rethrow_exception(error); });
  } catch (const c10::Error&) {
    torch::translate_exception_to_python(std::current_exception());
  }
}

py::dict read_stats() {
  py::dict values;
#define TARRY_READ(name) values[#name] = stats().name.load();
  TARRY_COUNTERS(TARRY_READ)
  TARRY_TIMES(TARRY_READ)
#undef TARRY_READ
  runtime::Allocator::Usage usage;
  for (runtime::Device* device : runtime::devices()) {
    const auto own = device->allocator.usage();
    usage.in_use += own.in_use, usage.peak += own.peak, usage.cached += own.cached;
  }
  values["aten_calls"] = stats().aten_calls();
  values["bytes_in_use"] = usage.in_use;
  values["peak_bytes"] = usage.peak;
  values["bytes_cached"] = usage.cached;
  values["pinned_bytes_in_use"] = runtime::pinned_allocator().usage().in_use;
  return values;
}

// Null for a tensor of another device, and for a subclass that wraps others.
runtime::Buffer* find_buffer(const at::Tensor& tensor) {
  const bool has_one = tensor.defined() && aten::is_on_device(tensor) && tensor.has_storage() &&
                       !tensor.key_set().has(c10::DispatchKey::Python);
  return has_one ? &aten::buffer_of(tensor.storage()) : nullptr;
}

// Null if none of the parameters has a gradient on the device.
std::shared_ptr<runtime::Buffer> guard_gradients(const py::iterable& parameters) {
  std::vector<runtime::BufferView> gradients;
  for (const py::handle parameter : parameters) {
    if (!THPVariable_Check(parameter.ptr())) continue;
    const at::Tensor& tensor = THPVariable_Unpack(parameter.ptr());
    if (!aten::is_on_device(tensor) || !tensor.is_leaf()) continue;
    const at::Tensor& gradient = tensor.grad();
    const bool sparse = gradient.defined() && gradient.is_sparse();
    if (runtime::Buffer* buffer = find_buffer(sparse ? gradient._values() : gradient))
      gradients.push_back({buffer, 0});
  }
  return runtime::make_guard(std::move(gradients));
}

void bind_engine(py::module_& module) {
  module.def("sync", runtime::sync);
  module.def("wait", runtime::wait);
  module.def("begin_step", runtime::begin_step);
  module.def("end_step", runtime::end_step);
  module.def("pause", [](bool paused) {
    const Lock lock = runtime::lock_runtime();
    runtime::Executor::pause(paused);
  });
  module.def("close", runtime::close);
  using runtime::Mark;
  py::class_<Mark, std::shared_ptr<Mark>>(module, "Mark", py::module_local())
      .def(py::init(&runtime::make_mark))
      .def("is_launched", runtime::is_launched)
      .def("launch", [](const Mark& mark, const char* cause) { runtime::launch(mark, cause); })
      .def("wait", [](const Mark& mark) { runtime::wait_for(mark); });
  module.def("has_failed", runtime::has_failed);
  module.def("is_poisoned", [](const at::Tensor& tensor) {
    const runtime::Buffer* buffer = find_buffer(tensor);
    return buffer != nullptr && runtime::is_poisoned(*buffer);
  });
  module.def("forget_first_tensor", [](const at::Tensor& tensor) {
    if (runtime::Buffer* buffer = find_buffer(tensor)) aten::forget_first_tensor(*buffer);
  });
  module.def("finish_all",
             [](const char* cause, bool calls_only) { runtime::finish_all(cause, calls_only); });
  using runtime::Buffer;
  py::class_<Buffer, std::shared_ptr<Buffer>>(module, "Guard", py::module_local())
      .def("has_failed", [](Buffer& guard) {
        runtime::finish_writes(guard, "the step after an optimizer's first");
        return runtime::is_poisoned(guard);
      });
  module.def("guard_gradients", guard_gradients);
  module.def("set_guard", runtime::set_guard);
  module.def("stats", read_stats);
  module.def("reset_stats", [] {
    const Lock lock = runtime::lock_runtime();
    stats().reset();
    for (runtime::Device* device : runtime::devices()) device->allocator.reset_peak();
  });
}

void bind_faults(py::module_& module) {
  py::class_<Fault, std::unique_ptr<Fault, py::nodelete>>(module, "Fault", py::module_local())
      .def_readonly("name", &Fault::name)
      .def("arm", &Fault::arm)
      .def("disarm", &Fault::disarm);
  module.def("faults", [] { return faults::kAll; }, py::return_value_policy::reference);
}

void bind_settings(py::module_& module) {
  py::class_<Setting, std::unique_ptr<Setting, py::nodelete>>(module, "Setting", py::module_local())
      .def_readonly("name", &Setting::name)
      .def_readonly("description", &Setting::description)
      .def_readonly("default", &Setting::initial)
      .def_property_readonly(
          "is_integer",
          [](const Setting& setting) { return setting.type == Setting::Type::Integer; })
      .def_property_readonly("range", &Setting::range)
      .def("read_environment", &Setting::read_environment)
      .def_readonly("aliases", &Setting::aliases)
      .def_property_readonly("source", &Setting::source)
      .def_property("text", &Setting::text,
                    [](Setting& setting, const std::string& text) { setting.set(text); });
  module.def("settings", [] { return settings().all(); }, py::return_value_policy::reference);
  module.def("read_environment", [] { settings().read_environment(); });
}

void bind_device(py::module_& module) {
  module.attr("device_name") = aten::kDeviceName;
  module.def("register_device", [] {
    host().unblocked = wait_without_gil;
    host().check_interrupts = check_signals;
    diagnostics::start_listening();
    aten::dismiss_openmp_before_forks();
    aten::register_device();
    aten::register_ops();
  });
  module.def("device_count",
             [] { return c10::impl::getDeviceGuardImpl(aten::kDeviceType)->deviceCount(); });
  module.def("default_generator", [] {
    return py::reinterpret_steal<py::object>(THPGenerator_Wrap(aten::default_generator()));
  });
  module.def("lowered_op_counts", [] {
    std::map<std::string, int64_t> counts;
    for (const aten::Op* op : aten::lowered_ops()) counts[op->name] = op->lowered_records;
    return counts;
  });
}

}  // namespace
}  // namespace tarry

PYBIND11_MODULE(_C, module) {
  pybind11::register_local_exception_translator(tarry::translate);
  tarry::bind_engine(module);
  tarry::bind_settings(module);
  tarry::bind_device(module);
  tarry::bind_distributed(module);
  tarry::bind_plugins(module);
  tarry::bind_faults(module);
  tarry::bind_journal(module);
  tarry::bind_replay(module);
  tarry::bind_sharding(module);
}
