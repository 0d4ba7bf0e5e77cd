// Products for which a blocked GEMM would spend its time on anything but arithmetic.
#pragma once

#include "backends/cpu/gemm/gemm.h"

namespace tarry::cpu {

// Whether packing its operands would take longer than multiplying them.
bool is_tiny(const Gemm& gemm);
// `count` tiny products. Their operands are the given elements apart, and their results adjacent.
void multiply_tiny(const Gemm& first, int64_t count, int64_t a_step, int64_t b_step, int threads);

// Into how many parts the threads should split K, or 0 to leave it to the blocked GEMM. They split
// it if C is too small to give each a block that is worth its packing.
int64_t depth_parts(int64_t rows, int64_t columns, int64_t depth, int threads);
// The same for a few vectors times a matrix with contiguous rows, of which each part reads its own.
int64_t row_parts(int64_t depth, int threads);
// After the threads' own, `workspace` has room for `parts - 1` copies of C, each rounded up to 32
// elements.
void multiply_deep(const Gemm& gemm, int64_t parts, int threads, char* workspace);

// Turns a product with one column into one with one row, for which a GEMM has a fast path.
Gemm as_row(Gemm column);

}  // namespace tarry::cpu
