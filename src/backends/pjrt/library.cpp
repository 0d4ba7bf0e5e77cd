#include "backends/pjrt/library.h"

#include <dlfcn.h>

#include <atomic>
#include <cstring>

#include "runtime/memory/allocator.h"
#include "support/locks.h"

namespace tarry::pjrt {
namespace {

// Older plugins do not parse the attributes of today's StableHLO.
constexpr int kOldestMinorVersion = 54;

// A child of a fork has none of the plugin's threads, and would wait for them for ever.
std::atomic<bool> forked = false;

std::string version(int major, int minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

void ignoring_errors(const auto& destroy) noexcept {
  try {
    if (!forked) destroy();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it only leaks
  }
}

}  // namespace

Library::Library(std::string path) : path_(std::move(path)) {
  void* handle = path_.empty() ? nullptr : dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw std::runtime_error("its library does not load: " +
                             std::string(path_.empty() ? "the path is empty" : dlerror()));
  }
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(handle, "GetPjrtApi"));
  if (get_api != nullptr) api_ = get_api();
  if (api_ == nullptr) {
    throw std::runtime_error(path_ + " is no PJRT plugin: it lacks a working GetPjrtApi");
  }
  // All the functions needed to run a program and to read an error precede this entry.
  if (api_->struct_size < offsetof(PJRT_Api, PJRT_Buffer_IsOnCpu)) {
    throw std::runtime_error(path_ + " is too old: its table of functions has only " +
                             std::to_string(api_->struct_size) + " bytes");
  }
  const PJRT_Api_Version& own = api_->pjrt_api_version;
  if (own.major_version != PJRT_API_MAJOR || own.minor_version < kOldestMinorVersion) {
    throw std::runtime_error(
        path_ + " has version " + version(own.major_version, own.minor_version) +
        " of the PJRT C API, and Tarry needs " + version(PJRT_API_MAJOR, kOldestMinorVersion) +
        " or a later " + std::to_string(PJRT_API_MAJOR) + ".x");
  }
  [[maybe_unused]] static const bool registered = after_fork_in_child([] { forked = true; });
  TARRY_PJRT(*this, Plugin_Initialize);
}

void Library::check_usable(const char* name, const void* entry) const {
  if (forked) {
    throw std::runtime_error(
        "tarry: a PJRT device cannot be used in a process that was forked after it had started; "
        "use the 'spawn' start method");
  }
  const size_t offset = static_cast<const char*>(entry) - reinterpret_cast<const char*>(api_);
  void* function = nullptr;
  if (offset + sizeof function <= api_->struct_size) std::memcpy(&function, entry, sizeof function);
  if (function == nullptr) throw std::runtime_error("tarry: " + path_ + " lacks " + name);
}

void Library::check(const char* name, PJRT_Error* error) const {
  if (error == nullptr) return;
  PJRT_Error_Message_Args text{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api_->PJRT_Error_Message(&text);
  const std::string message =
      "tarry: " + std::string(name) + " failed: " + std::string(text.message, text.message_size);
  PJRT_Error_GetCode_Args code{.struct_size = PJRT_Error_GetCode_Args_STRUCT_SIZE, .error = error};
  for (PJRT_Error* each : {api_->PJRT_Error_GetCode(&code), error}) {
    PJRT_Error_Destroy_Args args{.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = each};
    if (each != nullptr) api_->PJRT_Error_Destroy(&args);
  }
  if (code.code == PJRT_Error_Code_RESOURCE_EXHAUSTED) throw runtime::OutOfMemory(message);
  throw std::runtime_error(message);
}

void Library::operator()(PJRT_Buffer* buffer) const {
  ignoring_errors([&] { TARRY_PJRT(*this, Buffer_Destroy, .buffer = buffer); });
}

void Library::operator()(PJRT_Event* event) const {
  ignoring_errors([&] { TARRY_PJRT(*this, Event_Destroy, .event = event); });
}

void Library::operator()(PJRT_Executable* executable) const {
  ignoring_errors([&] { TARRY_PJRT(*this, Executable_Destroy, .executable = executable); });
}

void Library::operator()(PJRT_LoadedExecutable* executable) const {
  ignoring_errors([&] { TARRY_PJRT(*this, LoadedExecutable_Destroy, .executable = executable); });
}

}  // namespace tarry::pjrt
