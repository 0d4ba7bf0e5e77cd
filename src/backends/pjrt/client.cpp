#include "backends/pjrt/client.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>

#include "backends/pjrt/options.h"
#include "runtime/memory/allocator.h"
#include "support/settings.h"

namespace tarry::pjrt {
namespace {

PJRT_Buffer_Type buffer_type(ir::DType dtype) {
  constexpr std::array kTypes = {PJRT_Buffer_Type_PRED, PJRT_Buffer_Type_U8,   PJRT_Buffer_Type_S8,
                                 PJRT_Buffer_Type_S16,  PJRT_Buffer_Type_S32,  PJRT_Buffer_Type_S64,
                                 PJRT_Buffer_Type_F16,  PJRT_Buffer_Type_BF16, PJRT_Buffer_Type_F32,
                                 PJRT_Buffer_Type_F64};
  return kTypes.at(static_cast<int>(dtype));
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
  target_ = find_target();

  const auto version = TARRY_PJRT(library_, Client_PlatformVersion, .client = client_);
  struct stat file{};
  stat(library_path.c_str(), &file);
  identity_ = library_path + "\n" + std::to_string(file.st_size) + " " +
              std::to_string(file.st_mtime) + "\n" +
              std::string(version.platform_version, version.platform_version_size) + "\n" +
              device_kind() + "\n" + host_features() + "\n" + plugin_flags();
  for (const std::string& word : to_words(options)) identity_ += word + "\n";
}

PJRT_DeviceDescription* Client::description_of(PJRT_Device* device) const {
  return TARRY_PJRT(library_, Device_GetDescription, .device = device).device_description;
}

std::string Client::device_kind() const {
  const auto kind = TARRY_PJRT(library_, DeviceDescription_Kind,
                               .device_description = description_of(devices_[0]));
  return {kind.device_kind, kind.device_kind_size};
}

Dims Client::device_ids() const {
  Dims ids;
  for (PJRT_Device* device : devices_)
    ids.push_back(
        TARRY_PJRT(library_, DeviceDescription_Id, .device_description = description_of(device))
            .id);
  return ids;
}

Target Client::find_target() const {
  const auto found = TARRY_PJRT(library_, Client_PlatformName, .client = client_);
  const std::string_view platform(found.platform_name, found.platform_name_size);
  Target target{.is_accelerator = platform != "cpu"};
  if (platform != "cuda") return target;
  const auto all = TARRY_PJRT(library_, DeviceDescription_Attributes,
                              .device_description = description_of(devices_[0]));
  for (const PJRT_NamedValue& value : std::span(all.attributes, all.num_attributes)) {
    // cuDNN fuses attention from Ampere on.
    if (std::string_view(value.name, value.name_size) == "compute_capability" &&
        value.type == PJRT_NamedValue_kString)
      target.has_cudnn_attention =
          std::stoi(std::string(value.string_value, value.value_size)) >= 8;
  }
  return target;
}

std::optional<Client::Memory> Client::memory(int device) const {
  try {
    const auto stats = TARRY_PJRT(library_, Device_MemoryStats, .device = devices_.at(device));
    if (stats.bytes_limit_is_set) return Memory{stats.bytes_in_use, stats.bytes_limit};
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is optional
  }
  return std::nullopt;
}

std::pair<Array, Event> Client::upload(const void* from, ir::DType dtype, const Dims& dims,
                                       int device) const {
  const auto sent =
      TARRY_PJRT(library_, Client_BufferFromHostBuffer, .client = client_, .data = from,
                 .type = buffer_type(dtype), .dims = dims.data(), .num_dims = dims.size(),
                 .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
                 .device = devices_.at(device));
  return {own(sent.buffer), own(sent.done_with_host_buffer)};
}

Array Client::allocate(ir::DType dtype, const Dims& dims, int device) const {
  try {
    return own(TARRY_PJRT(library_, Client_CreateUninitializedBuffer, .client = client_,
                          .shape_dims = dims.data(), .shape_num_dims = dims.size(),
                          .shape_element_type = buffer_type(dtype), .device = devices_.at(device))
                   .buffer);
  } catch (const std::runtime_error&) {
    return nullptr;  // the caller uploads instead, which reports any real error
  }
}

// Unless it is asked for row-major order, a plugin gives the order that its device uses.
void Client::download(PJRT_Buffer* array, int64_t rank, void* to, int64_t bytes) const {
  Dims minor_to_major(rank);
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout layout{
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = minor_to_major.data(),
                .minor_to_major_size = minor_to_major.size()},
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  await(own(TARRY_PJRT(library_, Buffer_ToHostBuffer, .src = array, .host_layout = &layout,
                       .dst = to, .dst_size = static_cast<size_t>(bytes))
                .event));
}

void Client::map_for_dma(std::span<char> pages, bool mapped) const noexcept {
  try {
    if (mapped) {
      TARRY_PJRT(library_, Client_DmaMap, .client = client_, .data = pages.data(),
                 .size = pages.size());
    } else {
      TARRY_PJRT(library_, Client_DmaUnmap, .client = client_, .data = pages.data());
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is optional
  }
}

void Client::await(const Event& event) const {
  if (event) TARRY_PJRT(library_, Event_Await, .event = event.get());
}

Loaded Client::compile(const std::string& stablehlo, const std::string& options) const {
  const std::string format = "mlir";
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = const_cast<char*>(stablehlo.data()),
                             .code_size = stablehlo.size(),
                             .format = format.data(),
                             .format_size = format.size()};
  Loaded loaded =
      own(TARRY_PJRT(library_, Client_Compile, .client = client_, .program = &program,
                     .compile_options = options.data(), .compile_options_size = options.size())
              .executable);
  if (!target_.is_accelerator) check_fits_host(loaded);
  return loaded;
}

Owned<PJRT_Executable> Client::executable_of(const Loaded& program) const {
  return own(
      TARRY_PJRT(library_, LoadedExecutable_GetExecutable, .loaded_executable = program.get())
          .executable);
}

// The first call gives the size of the optimised program, and the second its bytes.
std::vector<Tiling> Client::tilings_of_results(const Loaded& program) const {
  const auto executable = executable_of(program);
  PJRT_Program optimised{.struct_size = PJRT_Program_STRUCT_SIZE};
  TARRY_PJRT(library_, Executable_OptimizedProgram, .executable = executable.get(),
             .program = &optimised);
  std::string bytes(optimised.code_size, '\0');
  optimised.code = bytes.data();
  TARRY_PJRT(library_, Executable_OptimizedProgram, .executable = executable.get(),
             .program = &optimised);
  const std::string format(optimised.format, optimised.format_size);
  if (format != "hlo" && format != "hlo_with_config")
    throw std::runtime_error(
        "tarry: sharding needs a plugin that gives its programs as HLO, not as " + format);
  return pjrt::tilings_of_results(bytes, format != "hlo");
}

// XLA's CPU plugin allocates after it has consumed the donated arrays, so running out of memory
// would lose them. Reject a program that cannot fit before it runs.
void Client::check_fits_host(const Loaded& program) const {
  int64_t bytes = 0;
  try {
    const auto executable = executable_of(program);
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
  const auto executable = executable_of(program);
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

Client::Started Client::execute(const Loaded& program, const Arguments& arguments, size_t results,
                                int device) const {
  const size_t devices = arguments.size();
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  std::vector<PJRT_Buffer*> outputs(devices * results);
  std::vector<PJRT_Buffer* const*> argument_lists;
  std::vector<PJRT_Buffer**> output_lists;
  for (size_t i = 0; i < devices; ++i) {
    argument_lists.push_back(arguments[i].data());
    output_lists.push_back(outputs.data() + i * results);
  }
  std::vector<PJRT_Event*> ended(devices);
  TARRY_PJRT(library_, LoadedExecutable_Execute, .executable = program.get(), .options = &options,
             .argument_lists = argument_lists.data(), .num_devices = devices,
             .num_args = arguments[0].size(), .output_lists = output_lists.data(),
             .device_complete_events = ended.data(),
             .execute_device = devices == 1 ? devices_.at(device) : nullptr);
  Started started{std::vector<std::vector<Array>>(results), {}};
  for (size_t i = 0; i < outputs.size(); ++i)
    started.results[i % results].push_back(own(outputs[i]));
  for (PJRT_Event* event : ended) started.ended.push_back(own(event));
  return started;
}

}  // namespace tarry::pjrt
