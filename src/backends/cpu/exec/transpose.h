// Transposes a tile of any dtype.
#pragma once

#include <cstdint>

namespace tarry::cpu {

// to[i][j] = from[j][i] for i < rows and j < columns. The two `ld` are the bytes of a row.
void transpose(const char* from, int64_t from_ld, char* to, int64_t to_ld, int64_t rows,
               int64_t columns, int element_size);

}  // namespace tarry::cpu
