#include "backends/pjrt/protos.h"

#include <stdexcept>

namespace tarry::pjrt {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2 };

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string number(int field, int64_t value) {
  return varint(field << 3 | kVarint) + varint(value);
}

std::string nested(int field, const std::string& bytes) {
  return varint(field << 3 | kBytes) + varint(bytes.size()) + bytes;
}

std::string_view take(std::string_view& bytes, size_t count) {
  if (count > bytes.size()) throw std::runtime_error("tarry: the plugin's HLO is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

int64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(bytes, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return static_cast<int64_t>(value);
}

// The bytes of each occurrence of a field.
std::vector<std::string_view> all(std::string_view message, int field) {
  std::vector<std::string_view> found;
  while (!message.empty()) {
    const int64_t tag = take_varint(message), type = tag & 7;
    std::string_view value = message;
    if (type == kVarint) {
      take_varint(message);
      value.remove_suffix(message.size());
    } else {
      value = take(message, type == kBytes ? take_varint(message) : type == kFixed64 ? 8 : 4);
    }
    if (tag >> 3 == field) found.push_back(value);
  }
  return found;
}

std::string_view only(std::string_view message, int field) {
  const auto found = all(message, field);
  return found.empty() ? "" : found.back();
}

Dims numbers(std::string_view message, int field) {
  Dims values;
  for (std::string_view bytes : all(message, field)) {
    while (!bytes.empty()) values.push_back(take_varint(bytes));
  }
  return values;
}

// The fields of an xla.OpSharding, and two values of its type.
enum OpSharding : uint8_t {
  kType = 1,
  kGrid = 3,
  kDevices = 4,
  kParts = 5,
  kIotaDims = 9,
  kIotaOrder = 10
};
constexpr int64_t kTuple = 2, kTiled = 3;

// The devices are listed, or else they are 0, 1, 2, ... reshaped and transposed.
Tiling tiling_of(std::string_view sharding) {
  if (numbers(sharding, kType) != Dims{kTiled}) return {};
  Tiling tiling{numbers(sharding, kGrid), numbers(sharding, kDevices)};
  const Dims dims = numbers(sharding, kIotaDims);
  if (!dims.empty()) tiling.devices = {0};
  for (int64_t axis : numbers(sharding, kIotaOrder)) {
    const int64_t size = dims.at(axis), stride = count_of({dims.begin() + axis + 1, dims.end()});
    for (int64_t outer : std::exchange(tiling.devices, {})) {
      for (int64_t i = 0; i < size; ++i) tiling.devices.push_back(outer + i * stride);
    }
  }
  if (std::ssize(tiling.devices) != count_of(tiling.grid))
    throw std::runtime_error("tarry: the plugin reports a sharding in an unknown form");
  return tiling;
}

}  // namespace

std::string compile_options(const Partitioning& partitioning) {
  enum Options : uint8_t { kBuild = 3, kPortable = 4, kFlag = 7 };
  enum Build : uint8_t {
    kOrdinal = 1,
    kReplicas = 4,
    kPartitions = 5,
    kSpmd = 6,
    kAssignment = 9,
    kOpenResults = 12,
    kShardy = 19
  };
  const int64_t partitions = std::max<int64_t>(std::ssize(partitioning.device_ids), 1);
  // A missing ordinal would mean device 0, which another rank's client does not have.
  std::string build = number(kOrdinal, -1) + number(kReplicas, 1) + number(kPartitions, partitions);
  if (partitions > 1) {
    std::string assignment = number(1, 1) + number(2, partitions);
    for (int64_t id : partitioning.device_ids) assignment += nested(3, number(1, id));
    build += number(kSpmd, 1) + nested(kAssignment, assignment);
    for (bool is_open : partitioning.open_results) build += number(kOpenResults, int{is_open});
    build += number(kShardy, int{partitioning.by_shardy});
  }
  const auto turn_off = [&](const char* flag) {
    return nested(kFlag, nested(1, flag) + nested(2, number(2, 0)));
  };
  // Without these flags, XLA would skip eager's roundings to half types, and drop NaNs in min/max.
  return nested(kBuild, build) + number(kPortable, int{partitions == 1}) +
         turn_off("xla_allow_excess_precision") + turn_off("xla_cpu_enable_fast_min_max");
}

std::vector<Tiling> tilings_of_results(std::string_view module, bool has_config) {
  constexpr int kModule = 1, kSpmdOutputSharding = 12;
  const std::string_view sharding =
      only(has_config ? only(module, kModule) : module, kSpmdOutputSharding);
  if (numbers(sharding, kType) != Dims{kTuple}) return {tiling_of(sharding)};
  std::vector<Tiling> tilings;
  for (std::string_view part : all(sharding, kParts)) tilings.push_back(tiling_of(part));
  return tilings;
}

}  // namespace tarry::pjrt
