#include "backends/pjrt/client.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "backends/pjrt/options.h"
#include "runtime/memory/allocator.h"

namespace tarry::pjrt {
namespace {

PJRT_Buffer_Type type_of(ir::DType dtype) {
  constexpr std::array kTypes = {PJRT_Buffer_Type_PRED, PJRT_Buffer_Type_U8,   PJRT_Buffer_Type_S8,
                                 PJRT_Buffer_Type_S16,  PJRT_Buffer_Type_S32,  PJRT_Buffer_Type_S64,
                                 PJRT_Buffer_Type_F16,  PJRT_Buffer_Type_BF16, PJRT_Buffer_Type_F32,
                                 PJRT_Buffer_Type_F64};
  return kTypes.at(static_cast<int>(dtype));
}

// An xla.CompileOptionsProto, in protobuf's wire format. Each length is below 128.
std::string compile_options() {
  const auto number = [](int field, char value) { return std::string{char(field << 3), value}; };
  const auto nested = [](int field, const std::string& bytes) {
    return std::string{char(field << 3 | 2), char(bytes.size())} + bytes;
  };
  const std::string one_device = nested(3, number(4, 1) + number(5, 1)), portable = number(4, 1);
  const auto turn_off = [&](const char* flag) {
    return nested(7, nested(1, flag) + nested(2, number(2, 0)));
  };
  // Without these flags, XLA would skip eager's roundings to half types, and drop NaNs in min/max.
  return one_device + portable + turn_off("xla_allow_excess_precision") +
         turn_off("xla_cpu_enable_fast_min_max");
}

PJRT_NamedValue named_value(const std::string& name, const Option& option) {
  PJRT_NamedValue named{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                        .name = name.data(),
                        .name_size = name.size(),
                        .value_size = 1};
  if (const auto* text = std::get_if<std::string>(&option)) {
    named.type = PJRT_NamedValue_kString;
    named.string_value = text->data(), named.value_size = text->size();
  } else if (const auto* numbers = std::get_if<std::vector<int64_t>>(&option)) {
    named.type = PJRT_NamedValue_kInt64List;
    named.int64_array_value = numbers->data(), named.value_size = numbers->size();
  } else if (const auto* number = std::get_if<int64_t>(&option)) {
    named.type = PJRT_NamedValue_kInt64, named.int64_value = *number;
  } else if (const auto* flag = std::get_if<bool>(&option)) {
    named.type = PJRT_NamedValue_kBool, named.bool_value = *flag;
  } else {
    named.type = PJRT_NamedValue_kFloat, named.float_value = std::get<float>(option);
  }
  return named;
}

// Runs `use` on a callback's store and key. Exceptions must not unwind through the plugin.
PJRT_Error* with_store(auto* args, const auto& use) {
  PJRT_Error_Code code = PJRT_Error_Code_NOT_FOUND;
  const std::string key(args->key, args->key_size);
  std::string message = "no process has set the key " + key;
  try {
    if (use(*static_cast<KeyValueStore*>(args->user_arg), key)) return nullptr;
  } catch (const std::exception& error) {
    code = PJRT_Error_Code_INTERNAL, message = error.what();
  }
  return (*args->callback_error)(code, message.data(), message.size());
}

PJRT_Error* get_value(auto* args, int milliseconds) {
  return with_store(args, [&](KeyValueStore& store, const std::string& key) {
    const auto value = store.get(key, std::chrono::milliseconds(milliseconds));
    if (!value) return false;
    args->value = new char[value->size()];
    args->value_size = value->copy(args->value, value->size());
    args->value_deleter_callback = [](char* copy) { delete[] copy; };
    return true;
  });
}

PJRT_Error* put_value(PJRT_KeyValuePutCallback_Args* args) {
  return with_store(args, [&](KeyValueStore& store, const std::string& key) {
    store.put(key, {args->value, args->value_size});
    return true;
  });
}

// Part of the cache key, since a plugin may generate host code and machines may share a cache.
std::string host_features() {
  std::ifstream processors("/proc/cpuinfo");
  std::string line;
  while (std::getline(processors, line)) {
    if (line.starts_with("flags") || line.starts_with("Features")) break;
  }
  return line;
}

}  // namespace

Client::Client(const std::string& library_path, const Options& options, KeyValueStore* store)
    : library_(library_path) {
  std::vector<PJRT_NamedValue> values;
  for (const auto& [name, option] : options) values.push_back(named_value(name, option));
  PJRT_Client_Create_Args args{.struct_size = PJRT_Client_Create_Args_STRUCT_SIZE,
                               .create_options = values.data(),
                               .num_options = values.size()};
  if (store != nullptr) {
    args.kv_get_callback = [](auto* call) { return get_value(call, call->timeout_in_ms); };
    args.kv_try_get_callback = [](auto* call) { return get_value(call, 0); };
    args.kv_put_callback = put_value;
    args.kv_get_user_arg = args.kv_try_get_user_arg = args.kv_put_user_arg = store;
  }
  client_ = library_.call("PJRT_Client_Create", &PJRT_Api::PJRT_Client_Create, args).client;
  const auto found = TARRY_PJRT(library_, Client_AddressableDevices, .client = client_);
  devices_.assign(found.addressable_devices,
                  found.addressable_devices + found.num_addressable_devices);
  if (devices_.empty()) throw std::runtime_error("its client has no device");

  const auto version = TARRY_PJRT(library_, Client_PlatformVersion, .client = client_);
  struct stat file{};
  stat(library_path.c_str(), &file);
  identity_ = library_path + "\n" + std::to_string(file.st_size) + " " +
              std::to_string(file.st_mtime) + "\n" +
              std::string(version.platform_version, version.platform_version_size) + "\n" +
              device_kind() + "\n" + host_features() + "\n" + compile_options() + "\n";
  for (const std::string& word : to_words(options)) identity_ += word + "\n";
}

std::string Client::device_kind() const {
  const auto found = TARRY_PJRT(library_, Device_GetDescription, .device = devices_[0]);
  const auto kind =
      TARRY_PJRT(library_, DeviceDescription_Kind, .device_description = found.device_description);
  return {kind.device_kind, kind.device_kind_size};
}

std::pair<Array, Event> Client::upload(const void* from, ir::DType dtype, int64_t count,
                                       int device) const {
  const auto sent =
      TARRY_PJRT(library_, Client_BufferFromHostBuffer, .client = client_, .data = from,
                 .type = type_of(dtype), .dims = &count, .num_dims = 1,
                 .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
                 .device = devices_.at(device));
  return {own(sent.buffer), own(sent.done_with_host_buffer)};
}

Array Client::allocate(ir::DType dtype, int64_t count, int device) const {
  try {
    return own(TARRY_PJRT(library_, Client_CreateUninitializedBuffer, .client = client_,
                          .shape_dims = &count, .shape_num_dims = 1,
                          .shape_element_type = type_of(dtype), .device = devices_.at(device))
                   .buffer);
  } catch (const std::runtime_error&) {
    return nullptr;  // the caller uploads instead, which reports any real error
  }
}

void Client::download(PJRT_Buffer* array, void* to, int64_t bytes) const {
  await(own(TARRY_PJRT(library_, Buffer_ToHostBuffer, .src = array, .dst = to,
                       .dst_size = static_cast<size_t>(bytes))
                .event));
}

void Client::await(const Event& event) const {
  if (event) TARRY_PJRT(library_, Event_Await, .event = event.get());
}

Loaded Client::compile(const std::string& stablehlo) const {
  const std::string options = compile_options(), format = "mlir";
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = const_cast<char*>(stablehlo.data()),
                             .code_size = stablehlo.size(),
                             .format = format.data(),
                             .format_size = format.size()};
  Loaded loaded =
      own(TARRY_PJRT(library_, Client_Compile, .client = client_, .program = &program,
                     .compile_options = options.data(), .compile_options_size = options.size())
              .executable);
  if (device_kind() == "cpu") check_fits_host(loaded);
  return loaded;
}

// XLA's CPU plugin allocates after it has consumed the donated arrays, so running out of memory
// would lose them. Reject a program that cannot fit before it runs.
void Client::check_fits_host(const Loaded& program) const {
  int64_t bytes = 0;
  try {
    const auto executable =
        own(TARRY_PJRT(library_, LoadedExecutable_GetExecutable, .loaded_executable = program.get())
                .executable);
    const auto stats =
        TARRY_PJRT(library_, Executable_GetCompiledMemoryStats, .executable = executable.get());
    bytes = stats.output_size_in_bytes + stats.temp_size_in_bytes;
  } catch (const std::runtime_error&) {
    return;  // memory statistics are optional
  }
  if (bytes / getpagesize() <= sysconf(_SC_PHYS_PAGES)) return;
  throw runtime::OutOfMemory("tarry: out of memory: a program needs " + std::to_string(bytes) +
                             " bytes, which is more than the machine has");
}

std::string Client::serialise(const Loaded& program) const {
  const auto executable =
      own(TARRY_PJRT(library_, LoadedExecutable_GetExecutable, .loaded_executable = program.get())
              .executable);
  const auto saved = TARRY_PJRT(library_, Executable_Serialize, .executable = executable.get());
  const std::unique_ptr<PJRT_SerializedExecutable, void (*)(PJRT_SerializedExecutable*)> owner(
      saved.serialized_executable, saved.serialized_executable_deleter);
  return {saved.serialized_bytes, saved.serialized_bytes_size};
}

Loaded Client::deserialise(const std::string& bytes) const {
  return own(TARRY_PJRT(library_, Executable_DeserializeAndLoad, .client = client_,
                        .serialized_executable = bytes.data(),
                        .serialized_executable_size = bytes.size())
                 .loaded_executable);
}

std::vector<Array> Client::execute(const Loaded& program, std::span<PJRT_Buffer* const> arguments,
                                   size_t results, int device) const {
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  std::vector<PJRT_Buffer*> outputs(results);
  PJRT_Buffer* const* argument_list = arguments.data();
  PJRT_Buffer** output_list = outputs.data();
  PJRT_Event* ended = nullptr;
  TARRY_PJRT(library_, LoadedExecutable_Execute, .executable = program.get(), .options = &options,
             .argument_lists = &argument_list, .num_devices = 1, .num_args = arguments.size(),
             .output_lists = &output_list, .device_complete_events = &ended,
             .execute_device = devices_.at(device));
  std::vector<Array> arrays;
  for (PJRT_Buffer* output : outputs) arrays.push_back(own(output));
  await(own(ended));
  return arrays;
}

}  // namespace tarry::pjrt
