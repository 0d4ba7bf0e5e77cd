// Reads and writes elements of any dtype from C++, for code that is not generated.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "ir/graph.h"
#include "ir/half.h"

namespace tarry::ir {

// `Wide` is the type to accumulate in: double or int64_t.
template <typename T>
struct PlainElement {
  using Stored = T;
  using Wide = std::conditional_t<std::is_floating_point_v<Stored>, double, int64_t>;
  static Wide load(const char* data, int64_t i) { return reinterpret_cast<const Stored*>(data)[i]; }
  static void store(char* data, int64_t i, Wide x) {
    reinterpret_cast<Stored*>(data)[i] = static_cast<Stored>(x);
  }
};

template <float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
struct HalfElement {
  using Stored = uint16_t;
  using Wide = double;
  static Wide load(const char* data, int64_t i) {
    return kWiden(reinterpret_cast<const uint16_t*>(data)[i]);
  }
  static void store(char* data, int64_t i, Wide x) {
    reinterpret_cast<uint16_t*>(data)[i] = kNarrow(static_cast<float>(x));
  }
};

template <typename Visit>
void with_element(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Bool: return visit(PlainElement<bool>());
    case DType::U8: return visit(PlainElement<uint8_t>());
    case DType::I8: return visit(PlainElement<int8_t>());
    case DType::I16: return visit(PlainElement<int16_t>());
    case DType::I32: return visit(PlainElement<int32_t>());
    case DType::I64: return visit(PlainElement<int64_t>());
    case DType::F16: return visit(HalfElement<from_f16, to_f16>());
    case DType::BF16: return visit(HalfElement<from_bf16, to_bf16>());
    case DType::F32: return visit(PlainElement<float>());
    default: return visit(PlainElement<double>());
  }
}

template <typename Wide>
Wide identity(Combine combine) {
  using Limits = std::numeric_limits<Wide>;
  if (combine == Combine::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (combine == Combine::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  return combine == Combine::Product ? 1 : 0;
}

template <typename Wide>
Wide combined(Combine combine, Wide a, Wide b) {
  using Wrapping = std::conditional_t<std::is_integral_v<Wide>, uint64_t, double>;
  switch (combine) {
    case Combine::Sum:
      return static_cast<Wide>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    case Combine::Product:
      return static_cast<Wide>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    case Combine::Min: return a < b || std::isnan(a) ? a : b;
    case Combine::Max: return b < a || std::isnan(a) ? a : b;
    default: return b;
  }
}

// Wraps around. A negative power is rounded toward zero.
inline int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent % 2 == 0 ? 1 : base;
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent > 0; exponent /= 2, square *= square) {
    if (exponent % 2 == 1) result *= square;
  }
  return static_cast<int64_t>(result);
}

}  // namespace tarry::ir
