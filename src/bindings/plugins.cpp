// The bindings for other hardware: plugins, the choice between them, and StableHLO text.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include <future>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/device.h"
#include "backends/pjrt/device.h"
#include "backends/pjrt/options.h"
#include "runtime/record/record.h"
#include "support/host.h"
#include "torch/device/device.h"
#include "torch/device/storage.h"

namespace tarry {
namespace {

namespace py = pybind11;
using namespace std::chrono_literals;
using pjrt::DevicePlugin;

pjrt::Option to_option(const std::string& name, py::handle value) {
  try {
    if (py::isinstance<py::str>(value)) return value.cast<std::string>();
    if (py::isinstance<py::bool_>(value)) return value.cast<bool>();
    if (py::isinstance<py::float_>(value)) return value.cast<float>();
    if (py::isinstance<py::int_>(value)) return value.cast<int64_t>();
    if (py::isinstance<py::list>(value) || py::isinstance<py::tuple>(value)) {
      return value.cast<std::vector<int64_t>>();
    }
  } catch (const py::cast_error&) {  // NOLINT(bugprone-empty-catch): it gets a better message
  }
  throw py::type_error("the option '" + name +
                       "' must be a string, a boolean, a float, a 64-bit integer or a list of "
                       "those integers, not " +
                       std::string(py::repr(value)));
}

struct PythonPlugin : DevicePlugin {
  std::string library_path() const override {
    const py::gil_scoped_acquire gil;
    const py::function own =
        py::get_override(static_cast<const DevicePlugin*>(this), "library_path");
    if (own) return py::module_::import("os").attr("fsencode")(own()).cast<std::string>();
    PyErr_SetString(PyExc_NotImplementedError, "a DevicePlugin has to define library_path()");
    throw py::error_already_set();
  }

  pjrt::Options client_create_options() const override {
    const py::gil_scoped_acquire gil;
    pjrt::Options options;
    const py::function own =
        py::get_override(static_cast<const DevicePlugin*>(this), "client_create_options");
    for (const auto& [key, value] : own ? py::dict(own()) : py::dict()) {
      const std::string name = py::str(key);
      options[name] = to_option(name, value);
    }
    return options;
  }

  bool requires_xla_coordinator() const override {
    PYBIND11_OVERRIDE(bool, DevicePlugin, requires_xla_coordinator);
  }
  int physical_chip_count() const override {
    PYBIND11_OVERRIDE(int, DevicePlugin, physical_chip_count);
  }
  int host_index() const override { PYBIND11_OVERRIDE(int, DevicePlugin, host_index); }
  void configure_single_process() override {
    PYBIND11_OVERRIDE(void, DevicePlugin, configure_single_process);
  }
  void configure_multiprocess(int local_rank, int local_world_size) override {
    PYBIND11_OVERRIDE(void, DevicePlugin, configure_multiprocess, local_rank, local_world_size);
  }
};

class TorchStore : public pjrt::KeyValueStore {
 public:
  explicit TorchStore(c10d::Store* store)
      : store_(c10::intrusive_ptr<c10d::Store>::reclaim_copy(store)) {}

  void put(const std::string& key, const std::string& value) override { store_->set(key, value); }

  // Polls, because a blocking wait would keep other threads off the store's single connection.
  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (; !store_->check({key}); std::this_thread::sleep_for(10ms)) {
      if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
    }
    return store_->get_to_str(key);
  }

 private:
  c10::intrusive_ptr<c10d::Store> store_;
};

// Creates the client on a separate thread, which is abandoned if the plugin hangs.
std::string use_plugin(const DevicePlugin& plugin, c10d::Store* store, int seconds) {
  std::packaged_task<pjrt::Connection()> task(
      [path = plugin.library_path(), options = plugin.client_create_options(),
       shared = store != nullptr ? new TorchStore(store) : nullptr] {
        return pjrt::connect(path, options, shared);
      });
  std::future<pjrt::Connection> future = task.get_future();
  std::thread(std::move(task)).detach();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  while (future.wait_for(0s) != std::future_status::ready) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("its client was not created within " + std::to_string(seconds) +
                               " s");
    }
    host().check_interrupts();
    host().unblocked([&] { future.wait_for(50ms); });
  }
  const pjrt::Connection connection = future.get();
  runtime::choose_devices(connection.devices);
  return connection.device_kind;
}

std::string stablehlo(const py::sequence& tensors) {
  std::vector<const runtime::Buffer*> wanted;
  for (const py::handle item : tensors) {
    if (!THPVariable_Check(item.ptr()) ||
        THPVariable_Unpack(item.ptr()).device().type() != aten::kDeviceType) {
      throw py::type_error("tarry.stablehlo() takes only tensors on the xla device");
    }
    wanted.push_back(&aten::buffer_of(THPVariable_Unpack(item.ptr()).storage()));
  }
  runtime::Trace trace = runtime::pending_trace();
  for (runtime::Slot& slot : trace.slots) {
    if (!wanted.empty()) slot.held = std::ranges::count(wanted, slot.buffer.get()) > 0;
  }
  return pjrt::stablehlo_of(trace);
}

}  // namespace

void bind_plugins(py::module_& module) {
  py::class_<DevicePlugin, PythonPlugin>(
      module, "DevicePlugin", py::module_local(),
      "Tells Tarry where a PJRT library is and how to set it up.")
      .def(py::init())
      .def("library_path", &DevicePlugin::library_path)
      .def("client_create_options", &DevicePlugin::client_create_options)
      .def("requires_xla_coordinator", &DevicePlugin::requires_xla_coordinator)
      .def("physical_chip_count", &DevicePlugin::physical_chip_count)
      .def("host_index", &DevicePlugin::host_index)
      .def("configure_single_process", &DevicePlugin::configure_single_process)
      .def("configure_multiprocess", &DevicePlugin::configure_multiprocess, py::arg("local_rank"),
           py::arg("local_world_size"));
  module.def("probe_arguments", [](const DevicePlugin& plugin) {
    // A client that waits for other processes cannot be created in the probe.
    std::vector<std::string> words = plugin.requires_xla_coordinator()
                                         ? std::vector<std::string>{"--no-client"}
                                         : pjrt::to_words(plugin.client_create_options());
    words.insert(words.begin(), plugin.library_path());
    return std::vector<py::bytes>(words.begin(), words.end());
  });
  module.def("on_first_use", [](py::function start) {
    aten::on_first_use([kept = start.release()] {
      const py::gil_scoped_acquire gil;
      kept();
    });
  });
  module.def("has_started", [] { return !runtime::devices().empty(); });
  module.attr("has_cpu") = TARRY_CPU != 0;
#if TARRY_CPU
  module.def("use_cpu", [] { runtime::choose_devices({&cpu::device()}); });
  module.def("jit_target", cpu::jit_target);
#endif
  module.def("use_plugin", use_plugin);
  module.def("stablehlo", stablehlo);
}

}  // namespace tarry
