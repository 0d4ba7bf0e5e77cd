// Builds compiled graphs from the calls that python/tarry/_compile has traced.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include "torch/device/device.h"
#include "torch/dispatch/registry.h"
#include "torch/replay/accelerator_graph.h"
#include "torch/replay/compiled_graph.h"
#include "torch/replay/scan.h"

// From torch/csrc/jit/python/pybind_utils.h, which would include every op.
namespace torch::jit {
TORCH_PYTHON_API c10::IValue toIValue(pybind11::handle object, const c10::TypePtr& type,
                                      std::optional<int32_t> length);
}

namespace tarry {
namespace {

namespace py = pybind11;
using aten::AtenGraph;
using aten::CompiledGraph;

struct Register {
  int index;
};

c10::IValue to_number(py::handle number) {
  if (PyBool_Check(number.ptr())) return number.cast<bool>();
  return PyLong_Check(number.ptr()) ? c10::IValue(number.cast<int64_t>()) : number.cast<double>();
}

bool has_registers(py::handle value) {
  return py::isinstance<py::list>(value) ? std::any_of(value.begin(), value.end(), has_registers)
                                         : py::isinstance<Register>(value);
}

AtenGraph::Argument to_argument(py::handle value, c10::TypePtr type) {
  if (value.is_none())
    return {type->kind() == c10::TypeKind::TensorType ? at::Tensor() : c10::IValue()};
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (py::isinstance<Register>(value))
    return {.source = value.cast<Register>().index, .kind = type->kind()};
  if (has_registers(value)) {
    const c10::TypePtr element = type->containedType(0);
    AtenGraph::Argument list{c10::impl::GenericList(element)};
    for (const py::handle item : value) list.items.push_back(to_argument(item, element));
    return list;
  }
  if (type->kind() == c10::TypeKind::TensorType && !THPVariable_Check(value.ptr()))
    return {aten::wrap_number(torch::jit::toIValue(value, c10::NumberType::get(), {}).toScalar())};
  return {torch::jit::toIValue(value, type, {})};
}

// An op's name and overload, its arguments by name, the registers of its results, and its level.
using Call = std::tuple<std::string, std::string, py::dict, std::vector<int>, AtenGraph::Level>;

CompiledGraph make_graph(int registers, const std::vector<Call>& calls, std::vector<int> outputs,
                         bool repeatable) {
  std::vector<AtenGraph::Node> nodes;
  for (const auto& [name, overload, given, results, level] : calls) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
    std::vector<AtenGraph::Argument> arguments;
    for (const c10::Argument& parameter : op.schema().arguments()) {
      const char* const key = parameter.name().c_str();
      arguments.push_back(given.contains(key)
                              ? to_argument(given[key], parameter.type())
                              : AtenGraph::Argument{parameter.default_value().value()});
    }
    nodes.push_back({op, std::move(arguments), results, level});
  }
  return {{registers, std::move(nodes), std::move(outputs)}, repeatable};
}

std::vector<at::Tensor> call(CompiledGraph& graph, const std::vector<at::Tensor>& tensors,
                             const py::list& numbers) {
  std::vector<c10::IValue> values;
  for (const py::handle number : numbers) values.push_back(to_number(number));
  return aten::with_torch_errors([&] { return graph.call(tensors, values); });
}

}  // namespace

void bind_replay(py::module_& module) {
  using Level = AtenGraph::Level;
  py::enum_<Level>(module, "Level", py::module_local())
      .value("KERNEL", Level::Kernel)
      .value("VIEWS", Level::Views)
      .value("NO_GRAD", Level::NoGrad)
      .value("GRAD", Level::Grad);
  py::class_<Register>(module, "Register", py::module_local()).def(py::init<int>());
  py::class_<CompiledGraph>(module, "CompiledGraph", py::module_local())
      .def(py::init(&make_graph))
      .def("__call__", torch::wrap_pybind_function(call));
  module.def("record_scan", torch::wrap_pybind_function(aten::record_scan));
  module.def("trace_for_device", aten::trace_for_device);
  module.def("register_accelerator_graph", aten::register_accelerator_graph);
}

}  // namespace tarry
