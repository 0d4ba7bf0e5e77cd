// A PJRT library that stands in for a real one, notes what it is given, and misbehaves on request.
//
// FAKE_REAL names the library that does the work, and FAKE_LOG a file for the notes. FAKE_ACT
// says what goes wrong. The call that is named in the file FAKE_LOG.fail fails.
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <mutex>
#include <set>
#include <string>

namespace {

const PJRT_Api* real = nullptr;
PJRT_Api api;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool acts(const char* act) { return variable("FAKE_ACT") == act; }
std::ofstream note() { return std::ofstream(variable("FAKE_LOG"), std::ios::app); }

struct Error {
  PJRT_Error_Code code;
  std::string message;
};

std::mutex errors_mutex;
std::set<const void*> errors;

PJRT_Error* make_error(PJRT_Error_Code code, const char* message, size_t size) {
  const std::lock_guard lock(errors_mutex);
  auto* error = new Error{code, {message, size}};
  errors.insert(error);
  return reinterpret_cast<PJRT_Error*>(error);
}

const Error* own(const PJRT_Error* error) {
  const std::lock_guard lock(errors_mutex);
  return errors.contains(error) ? reinterpret_cast<const Error*>(error) : nullptr;
}

// The file holds a call's name and an error code.
PJRT_Error* failure_of(const std::string& call) {
  std::string name;
  int code = 0;
  if (!(std::ifstream(variable("FAKE_LOG") + ".fail") >> name >> code) || name != call) {
    return nullptr;
  }
  const std::string message = "the fake fails " + call;
  return make_error(static_cast<PJRT_Error_Code>(code), message.data(), message.size());
}

void note_option(const PJRT_NamedValue& option) {
  std::ofstream out = note();
  out << std::string(option.name, option.name_size);
  switch (option.type) {
    case PJRT_NamedValue_kString:
      out << " string " << std::string(option.string_value, option.value_size);
      break;
    case PJRT_NamedValue_kInt64: out << " int " << option.int64_value; break;
    case PJRT_NamedValue_kFloat: out << " float " << option.float_value; break;
    case PJRT_NamedValue_kBool: out << " bool " << option.bool_value; break;
    case PJRT_NamedValue_kInt64List:
      out << " ints";
      for (size_t i = 0; i < option.value_size; ++i) out << ' ' << option.int64_array_value[i];
  }
  out << '\n';
}

template <typename Args>
void note_value(PJRT_Error* (*get)(Args*), Args args, const std::string& key) {
  PJRT_CallbackError report = make_error;
  args.key = key.data(), args.key_size = key.size(), args.callback_error = &report;
  if (const Error* error = own(get(&args))) {
    note() << key << " error " << error->code << '\n';
  } else {
    note() << key << " is " << std::string(args.value, args.value_size) << '\n';
    args.value_deleter_callback(args.value);
  }
}

void use_store(const PJRT_Client_Create_Args& client) {
  PJRT_KeyValuePutCallback_Args put{.key = "ours",
                                    .key_size = 4,
                                    .value = "here",
                                    .value_size = 4,
                                    .user_arg = client.kv_put_user_arg};
  client.kv_put_callback(&put);
  for (const char* key : {"ours", "theirs"}) {
    note_value(client.kv_get_callback, {.timeout_in_ms = 50, .user_arg = client.kv_get_user_arg},
               key);
  }
  note_value(client.kv_try_get_callback, {.user_arg = client.kv_try_get_user_arg}, "nobody's");
}

PJRT_Error* create_client(PJRT_Client_Create_Args* args) {
  const bool is_first = access(variable("FAKE_LOG").c_str(), F_OK) != 0;
  note() << "client " << getpid() << '\n';
  for (size_t i = 0; i < args->num_options; ++i) note_option(args->create_options[i]);
  if (args->kv_put_callback != nullptr) use_store(*args);
  if (acts("crash")) std::abort();
  while (acts("hang") || (acts("hang later") && !is_first)) pause();
  if (PJRT_Error* error = failure_of("PJRT_Client_Create")) return error;
  args->num_options = 0;
  return real->PJRT_Client_Create(args);
}

PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args* args) {
  if (PJRT_Error* error = failure_of("PJRT_LoadedExecutable_Execute")) return error;
  PJRT_Error* error = real->PJRT_LoadedExecutable_Execute(args);
  int donated = 0;
  for (size_t i = 0; i < args->num_args; ++i) {
    PJRT_Buffer_IsDeleted_Args query{.struct_size = PJRT_Buffer_IsDeleted_Args_STRUCT_SIZE,
                                     .buffer = args->argument_lists[0][i]};
    real->PJRT_Buffer_IsDeleted(&query);
    donated += query.is_deleted ? 1 : 0;
  }
  PJRT_Device_LocalHardwareId_Args device{
      .struct_size = PJRT_Device_LocalHardwareId_Args_STRUCT_SIZE, .device = args->execute_device};
  real->PJRT_Device_LocalHardwareId(&device);
  note() << "ran on " << device.local_hardware_id << " donating " << donated << '\n';
  return error;
}

void take_over_errors() {
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* args) {
    const Error* error = own(args->error);
    if (error == nullptr) return real->PJRT_Error_Message(args);
    args->message = error->message.data(), args->message_size = error->message.size();
  };
  api.PJRT_Error_GetCode = [](PJRT_Error_GetCode_Args* args) -> PJRT_Error* {
    const Error* error = own(args->error);
    if (error == nullptr) return real->PJRT_Error_GetCode(args);
    args->code = error->code;
    return nullptr;
  };
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* args) {
    if (own(args->error) == nullptr) return real->PJRT_Error_Destroy(args);
    note() << "error destroyed\n";
  };
}

}  // namespace

#define MAY_FAIL(call)                                  \
  api.call = [](call##_Args* args) {                    \
    PJRT_Error* error = failure_of(#call);              \
    return error != nullptr ? error : real->call(args); \
  }

extern "C" __attribute__((visibility("default"))) const PJRT_Api* GetPjrtApi() {
  if (acts("no table")) return nullptr;
  void* library = dlopen(variable("FAKE_REAL").c_str(), RTLD_NOW);
  real = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  api = *real;
  take_over_errors();
  api.PJRT_Client_Create = create_client;
  api.PJRT_LoadedExecutable_Execute = execute;
  MAY_FAIL(PJRT_Plugin_Initialize);
  MAY_FAIL(PJRT_Client_Compile);
  MAY_FAIL(PJRT_Client_BufferFromHostBuffer);
  MAY_FAIL(PJRT_Buffer_ToHostBuffer);
  MAY_FAIL(PJRT_Executable_Serialize);
  MAY_FAIL(PJRT_Executable_DeserializeAndLoad);
  if (acts("old")) api.pjrt_api_version.minor_version = 23;
  if (acts("other major")) api.pjrt_api_version.major_version = 1;
  if (acts("tiny table")) api.struct_size = offsetof(PJRT_Api, PJRT_Client_Create);
  if (acts("short table")) {
    api.struct_size = offsetof(PJRT_Api, PJRT_Client_CreateUninitializedBuffer);
    api.PJRT_Client_CreateUninitializedBuffer = [](auto*) -> PJRT_Error* { std::abort(); };
  }
  if (acts("no compiler")) api.PJRT_Client_Compile = nullptr;
  return &api;
}
