// A loaded PJRT library: checked calls through its table of functions, and handles that it frees.
#pragma once

#include <pjrt_c_api.h>

#include <memory>
#include <string>

// Calls PJRT_<name> with these designated arguments, and returns them with its results filled in.
#define TARRY_PJRT(library, name, ...)                  \
  (library).call("PJRT_" #name, &PJRT_Api::PJRT_##name, \
                 PJRT_##name##_Args{.struct_size = PJRT_##name##_Args_STRUCT_SIZE, __VA_ARGS__})

namespace tarry::pjrt {

class Library {
 public:
  // The library is never unloaded, because plugins leave threads running.
  explicit Library(std::string path);

  const std::string& path() const { return path_; }

  // Throws if the function returns an error, or if the library does not have it.
  template <typename Args>
  Args call(const char* name, PJRT_Error* (*PJRT_Api::*function)(Args*), Args args) const {
    check_usable(name, &(api_->*function));
    check(name, (api_->*function)(&args));
    return args;
  }

  // These never throw, and do nothing in a forked child.
  void operator()(PJRT_Buffer* buffer) const;
  void operator()(PJRT_Event* event) const;
  void operator()(PJRT_Executable* executable) const;
  void operator()(PJRT_LoadedExecutable* executable) const;

 private:
  void check_usable(const char* name, const void* entry) const;
  void check(const char* name, PJRT_Error* error) const;

  std::string path_;
  const PJRT_Api* api_ = nullptr;
};

struct Destroy {
  const Library* library = nullptr;
  void operator()(auto* handle) const { (*library)(handle); }
};

template <typename Handle>
using Owned = std::unique_ptr<Handle, Destroy>;

}  // namespace tarry::pjrt
