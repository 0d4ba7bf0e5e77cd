// Arithmetic on 64-bit integers as pairs of 32-bit ones, which no hardware has to emulate.
#pragma once

#include "backends/pjrt/stablehlo/target.h"
#include "backends/pjrt/stablehlo/writer.h"

namespace tarry::pjrt {

struct Halves {
  Tensor low, high;  // both are i32
};

// `x` is an i64, or an i32 that stands for one.
Halves split(const Tensor& x);
Tensor join(const Halves& x);
Halves operator+(const Halves& a, const Halves& b);
// Maps unsigned numbers to signed ones in the same order.
Tensor flip_sign_bit(const Tensor& x);

// Only the low half of `key` counts.
Halves philox(Halves counter, Tensor key, const Target& target);

}  // namespace tarry::pjrt
