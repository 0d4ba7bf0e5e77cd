// Products for which a blocked GEMM would spend its time on anything but arithmetic.
#pragma once

#include "backends/cpu/gemm/gemm.h"

namespace tarry::cpu {

// Whether packing its operands would take longer than multiplying them.
bool is_tiny(const Gemm& gemm);
// `count` tiny products. Their operands are the given elements apart, and their results adjacent.
void multiply_tiny(const Gemm& first, int64_t count, int64_t a_step, int64_t b_step, int threads);

// Whether K is so long, and C so small, that threads should each take a part of K.
bool is_deep(int64_t rows, int64_t columns, int64_t depth);
int64_t deep_workspace_bytes();
// `workspace` has that many bytes for each thread.
void multiply_deep(const Gemm& gemm, int threads, char* workspace);

// Turns a product with one column into one with one row, for which a GEMM has a fast path.
Gemm as_row(Gemm column);

}  // namespace tarry::cpu
