// Element types.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tarry::ir {

// `Opaque` stands for the types that only ATen calls handle, such as complex numbers.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, Opaque };

constexpr int size_of(DType type) {
  return std::array{1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 1}[static_cast<int>(type)];
}

constexpr std::string_view name_of(DType type) {
  return std::array{"bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "opaque"}
      [static_cast<int>(type)];
}

constexpr bool is_float(DType type) { return type >= DType::F16 && type <= DType::F64; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_integer(DType type) { return type >= DType::U8 && type <= DType::I64; }
constexpr bool is_index(DType type) { return type == DType::I32 || type == DType::I64; }
constexpr bool is_unsigned(DType type) { return type <= DType::U8; }

// The type that arithmetic on `type` is done in.
constexpr DType math_type(DType type) { return is_half(type) ? DType::F32 : type; }

constexpr int64_t highest(DType integer) {
  if (is_unsigned(integer)) return integer == DType::Bool ? 1 : 255;
  return INT64_MAX >> (64 - 8 * size_of(integer));
}

constexpr int64_t lowest(DType integer) { return is_unsigned(integer) ? 0 : -highest(integer) - 1; }

}  // namespace tarry::ir
