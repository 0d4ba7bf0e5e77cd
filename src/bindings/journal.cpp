// Finds Python source lines for the runtime, and exposes the diagnostic journals to Python.
#include "diagnostics/journal.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <unordered_map>

#include "runtime/record/sync.h"

namespace tarry {
namespace {

namespace py = pybind11;
using diagnostics::Entry;
using diagnostics::Journal;

constexpr size_t kMostSpans = 1 << 17;

// Paths need not be UTF-8.
py::str decode(const std::string& text) {
  return py::bytes(text).attr("decode")("utf-8", "surrogateescape");
}

// Guarded by the GIL.
class SiteFinder {
 public:
  // As in tarry/_sites.py.
  enum class Owner : uint8_t { User, Library, Machinery };

  const Site* find() {
    const Site* library = nullptr;
    auto frame = py::reinterpret_borrow<py::object>(as_object(PyEval_GetFrame()));
    for (; frame;
         frame = py::reinterpret_steal<py::object>(as_object(PyFrame_GetBack(as_frame(frame))))) {
      File& file = file_of(as_frame(frame));
      if (file.owner == Owner::Machinery || (file.owner == Owner::Library && library != nullptr))
        continue;
      const int line = PyFrame_GetLineNumber(as_frame(frame));
      const auto [site, is_new] = file.sites.try_emplace({line, library});
      if (is_new) site->second = {file.path, line, library};
      if (file.owner == Owner::User) return &site->second;
      library = &site->second;
    }
    return library;
  }

  py::object owner_of;

 private:
  struct File {
    Owner owner;
    std::string path;
    std::map<std::pair<int, const Site*>, Site> sites = {};
  };

  static PyObject* as_object(PyFrameObject* frame) { return reinterpret_cast<PyObject*>(frame); }
  static PyFrameObject* as_frame(py::handle frame) {
    return reinterpret_cast<PyFrameObject*>(frame.ptr());
  }

  File& file_of(PyFrameObject* frame) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    const py::handle name = code->co_filename;
    Py_DECREF(code);  // the frame keeps it alive
    if (const auto known = by_name_.find(name.ptr()); known != by_name_.end())
      return *known->second;
    const std::string path = py::bytes(name.attr("encode")("utf-8", "surrogateescape"));
    const auto owner = static_cast<Owner>(owner_of(name).cast<int>());
    return *(by_name_[name.inc_ref().ptr()] =
                 &files_.try_emplace(path, File{owner, path}).first->second);
  }

  std::map<std::string, File> files_;
  std::unordered_map<PyObject*, File*> by_name_;
};

SiteFinder& site_finder() {
  static auto* const instance = new SiteFinder();
  return *instance;
}

bool runs_python() { return Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr; }

const Site* find_caller() {
  if (!runs_python()) return nullptr;
  const py::gil_scoped_acquire gil;
  return site_finder().find();
}

void warn(const Site& site, const std::string& message) {
  if (!runs_python()) return;
  const py::gil_scoped_acquire gil;
  py::module_::import("warnings")
      .attr("warn_explicit")(decode(message), py::handle(PyExc_RuntimeWarning), decode(site.file),
                             site.line);
}

py::object to_python(const Site* site) {
  if (site == nullptr) return py::none();
  return py::make_tuple(decode(site->file), site->line, to_python(site->library));
}

py::dict to_python(const Entry& entry) {
  using namespace py::literals;
  py::list graph;
  for (const Entry::Op& op : entry.graph) {
    graph.append(py::make_tuple(op.name, op.operands, to_python(op.site), op.inputs));
  }
  const diagnostics::Topic& topic = entry.topic;
  return py::dict("activity"_a = static_cast<int>(topic.activity), "text"_a = topic.text,
                  "site"_a = to_python(topic.site), "program"_a = topic.program,
                  "usage"_a = topic.usage, "count"_a = entry.count,
                  "seconds"_a = 1e-9 * entry.nanoseconds, "ops"_a = entry.ops,
                  "cause"_a = static_cast<int>(entry.cause), "is_call"_a = entry.is_call,
                  "detail"_a = entry.detail, "origin"_a = to_python(entry.origin),
                  "nearest"_a = entry.nearest, "graph"_a = graph, "members"_a = entry.members);
}

py::tuple close_and_read(Journal& journal) {
  journal.close();
  const auto seconds = [&](int64_t time) { return 1e-9 * (time - journal.time.begin); };
  py::list entries, spans;
  for (const Entry& entry : journal.entries) entries.append(to_python(entry));
  for (const auto& [entry, time] : journal.spans) {
    spans.append(py::make_tuple(entry, seconds(time.begin), seconds(time.end)));
  }
  return py::make_tuple(seconds(journal.time.end), entries, spans);
}

}  // namespace

void bind_journal(py::module_& module) {
  py::class_<Journal>(module, "Journal", py::module_local())
      .def(py::init(
          [] { return std::make_unique<Journal>(Journal::Level::Everything, kMostSpans); }))
      .def("close", close_and_read);
  module.def("find_sites", [](py::object owner_of) {
    site_finder().owner_of = std::move(owner_of);
    host().caller = find_caller;
    host().warn = warn;
  });
  module.def("finish", [](const char* cause) {
    const runtime::ApiScope scope(cause);
    const auto mark = runtime::make_mark();
    runtime::launch(*mark, cause);
    runtime::wait_for(*mark);
  });
}

}  // namespace tarry
