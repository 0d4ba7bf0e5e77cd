// A PJRT library that stands in for a real one, notes what it is given, and misbehaves on request.
//
// FAKE_REAL names the library that does the work, and FAKE_LOG a file for the notes. FAKE_ACT
// says what goes wrong, or what it poses as. The call that is named in the file FAKE_LOG.fail
// fails, and no program ends while the file FAKE_LOG.hold exists.
//
// As an "h100", it gives each program to the CUDA plugin in FAKE_CUDA first, which compiles it for
// the card that FAKE_TARGET describes. A program with products goes no further.
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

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

const PJRT_Api* load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  return reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
}

PJRT_NamedValue text_value(std::string_view name, const char* text) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name.data(),
          .name_size = name.size(),
          .type = PJRT_NamedValue_kString,
          .string_value = text,
          .value_size = std::strlen(text)};
}

PJRT_Error* error_saying(const std::string& message) {
  return make_error(PJRT_Error_Code_INTERNAL, message.data(), message.size());
}

PJRT_Error* compile_for_h100(const PJRT_Client_Compile_Args& given) {
  // The CPU plugin does not know all of these flags.
  setenv("XLA_FLAGS", variable("FAKE_CUDA_FLAGS").c_str(), 1);
  static const PJRT_Api* const cuda = load(variable("FAKE_CUDA"));
  const std::string target = variable("FAKE_TARGET");
  const std::array options = {text_value("topology", "1x1x1"),
                              text_value("target_config", target.c_str())};
  PJRT_Plugin_Initialize_Args start{.struct_size = PJRT_Plugin_Initialize_Args_STRUCT_SIZE};
  PJRT_TopologyDescription_Create_Args card{
      .struct_size = PJRT_TopologyDescription_Create_Args_STRUCT_SIZE,
      .create_options = options.data(),
      .num_options = options.size()};
  PJRT_Error* error = cuda->PJRT_Plugin_Initialize(&start);
  if (error == nullptr) error = cuda->PJRT_TopologyDescription_Create(&card);
  PJRT_Compile_Args job{.struct_size = PJRT_Compile_Args_STRUCT_SIZE,
                        .topology = card.topology,
                        .program = given.program,
                        .compile_options = given.compile_options,
                        .compile_options_size = given.compile_options_size};
  if (error == nullptr) error = cuda->PJRT_Compile(&job);
  unsetenv("XLA_FLAGS");
  if (error == nullptr) return nullptr;
  PJRT_Error_Message_Args text{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  cuda->PJRT_Error_Message(&text);
  return error_saying({text.message, text.message_size});
}

PJRT_Error* compile(PJRT_Client_Compile_Args* args) {
  const std::string_view code(args->program->code, args->program->code_size);
  const auto has = [&](const char* part) { return code.find(part) != std::string_view::npos; };
  std::ofstream(variable("FAKE_LOG") + ".options")
      << std::string_view(args->compile_options, args->compile_options_size);
  if (PJRT_Error* error = failure_of("PJRT_Client_Compile")) return error;
  if (acts("no shardy") && has("sdy.")) return error_saying("no such dialect");
  if (acts("h100")) {
    if (PJRT_Error* error = compile_for_h100(*args)) return error;
    if (has("dot_general") || has("convolution") || has("cudnn"))
      return error_saying("compiled for an H100");
  }
  return real->PJRT_Client_Compile(args);
}

std::mutex events_mutex;
std::set<PJRT_Event*> ends_of_programs;

PJRT_Error* await(PJRT_Event_Await_Args* args) {
  std::unique_lock lock(events_mutex);
  const bool ends_program = ends_of_programs.erase(args->event) > 0;
  lock.unlock();
  while (ends_program && access((variable("FAKE_LOG") + ".hold").c_str(), F_OK) == 0) usleep(1000);
  PJRT_Error* error = real->PJRT_Event_Await(args);
  return error == nullptr && ends_program ? failure_of("PJRT_Event_Await") : error;
}

void pose_as_accelerator() {
  api.PJRT_Client_PlatformName = [](PJRT_Client_PlatformName_Args* args) -> PJRT_Error* {
    const std::string_view name = acts("h100") ? "cuda" : "tpu";
    args->platform_name = name.data(), args->platform_name_size = name.size();
    return nullptr;
  };
  api.PJRT_DeviceDescription_Attributes = [](auto* args) -> PJRT_Error* {
    static const PJRT_NamedValue kCapability = text_value("compute_capability", "9.0");
    args->attributes = &kCapability, args->num_attributes = 1;
    return nullptr;
  };
  api.PJRT_Device_MemoryStats = [](PJRT_Device_MemoryStats_Args* args) -> PJRT_Error* {
    args->bytes_in_use = 1000, args->bytes_limit = 5000, args->bytes_limit_is_set = true;
    return nullptr;
  };
  api.PJRT_Client_DmaMap = [](PJRT_Client_DmaMap_Args* args) -> PJRT_Error* {
    note() << "dma map " << args->data << '\n';
    return nullptr;
  };
  api.PJRT_Client_DmaUnmap = [](PJRT_Client_DmaUnmap_Args* args) -> PJRT_Error* {
    note() << "dma unmap " << args->data << '\n';
    return nullptr;
  };
  api.PJRT_Client_BufferFromHostBuffer = [](PJRT_Client_BufferFromHostBuffer_Args* args) {
    note() << "dma upload " << args->data << '\n';
    return real->PJRT_Client_BufferFromHostBuffer(args);
  };
}

PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args* args) {
  if (PJRT_Error* error = failure_of("PJRT_LoadedExecutable_Execute")) return error;
  PJRT_Error* error = real->PJRT_LoadedExecutable_Execute(args);
  if (error == nullptr) {
    const std::lock_guard lock(events_mutex);
    ends_of_programs.insert(args->device_complete_events[0]);
  }
  if (args->execute_device == nullptr) return error;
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
  real = load(variable("FAKE_REAL"));
  api = *real;
  take_over_errors();
  api.PJRT_Client_Create = create_client;
  api.PJRT_Client_Compile = compile;
  api.PJRT_LoadedExecutable_Execute = execute;
  api.PJRT_Event_Await = await;
  MAY_FAIL(PJRT_Plugin_Initialize);
  MAY_FAIL(PJRT_Client_BufferFromHostBuffer);
  MAY_FAIL(PJRT_Buffer_ToHostBuffer);
  MAY_FAIL(PJRT_Executable_Serialize);
  MAY_FAIL(PJRT_Executable_DeserializeAndLoad);
  if (acts("accelerator") || acts("h100")) pose_as_accelerator();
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
