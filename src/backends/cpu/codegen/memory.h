// Loads and stores of vectors, whose elements may be adjacent, evenly spaced or anywhere.
#pragma once

#include "backends/cpu/codegen/writer.h"

namespace tarry::cpu {

struct Address {
  std::string pointer;
  int spacing = 1;          // from one lane to the next, in elements
  Reg offsets = {};         // if set, the bytes from `pointer` to each lane's element
  bool is_indexed = false;  // those come from indices, and not from a stride
};

// The lanes that take part: all of them, or in the last vector of a row the first `count`.
struct Lanes {
  Writer* writer;
  int width = 1;
  Reg count = {}, mask = {};
};

// These move `spacing` adjacent fields for each lane at once. They need no mask but in the last
// vector.
Reg load_field(const Address& at, int field, ir::DType dtype, const Lanes& lanes);
void store_fields(const Address& at, const std::vector<Reg>& fields, const Lanes& lanes);

Reg load(const Address& at, ir::DType dtype, const Lanes& lanes);
void store(const Address& at, const Reg& value, const Lanes& lanes);

}  // namespace tarry::cpu
