#include "backends/cpu/exec/transpose.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/simd/chosen.h"

namespace tarry::cpu {
namespace {

// The longer side is the inner loop.
template <int kSize>
void transpose_elements(const char* from, int64_t from_ld, char* to, int64_t to_ld, int64_t rows,
                        int64_t columns) {
  int64_t from_outer = kSize, from_inner = from_ld, to_outer = to_ld, to_inner = kSize;
  if (rows > columns) {
    std::swap(rows, columns);
    std::swap(from_outer, from_inner);
    std::swap(to_outer, to_inner);
  }
  for (int64_t i = 0; i < rows; ++i, from += from_outer, to += to_outer) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < columns; ++j)
      std::memcpy(to + j * to_inner, from + j * from_inner, kSize);
  }
}

}  // namespace

void transpose(const char* from, int64_t from_ld, char* to, int64_t to_ld, int64_t rows,
               int64_t columns, int element_size) {
  // Vectors move any four bytes as a float, but in whole squares.
  if (element_size == 4 && 3 * std::min(rows, columns) > simd().lanes) {
    return simd().copy({from, ir::DType::F32, 1, from_ld / 4}, rows, columns,
                       reinterpret_cast<float*>(to), to_ld / 4, false);
  }
  const auto by_elements = element_size == 1   ? transpose_elements<1>
                           : element_size == 2 ? transpose_elements<2>
                           : element_size == 4 ? transpose_elements<4>
                                               : transpose_elements<8>;
  by_elements(from, from_ld, to, to_ld, rows, columns);
}

}  // namespace tarry::cpu
