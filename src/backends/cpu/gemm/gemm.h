// GEMM, which sums in float32 or float64 and is blocked for the caches. Convolution and attention
// use it too. Throughout, `rows`, `columns` and `depth` are M, N and K.
#pragma once

#include <functional>

#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/machine/thread_pool.h"

namespace tarry::cpu {

// An operand that two strides cannot describe, such as the im2col matrix of an image.
class Source {
 public:
  virtual ~Source() = default;
  virtual void copy(Range rows, Range columns, float* to, int64_t ld) const = 0;
};

// An operand in one of three forms: strided, a source, or (for B) packed in panels.
struct Matrix {
  static Matrix of(const float* data, int64_t row_stride, int64_t column_stride = 1) {
    return {{reinterpret_cast<const char*>(data), ir::DType::F32, row_stride, column_stride}};
  }
  bool is_strided() const { return source == nullptr && panels == nullptr; }
  Matrix from(int64_t row, int64_t column) const;
  Matrix transposed() const;
  void copy(Range rows, Range columns, float* to, int64_t ld, bool pad) const;

  Strided strided{};  // with a source, only a hint of the order in which that reads
  const Source* source = nullptr;
  const float* panels = nullptr;  // [column / panel_width][panel_rows][column % panel_width]
  int64_t panel_rows = 0;
  int64_t first_row = 0;  // of a source or of panels
  bool paired = false;    // see paired.h; positions along K then count pairs
};

// Called on each finished block of C, while it is in the cache.
struct Epilogue {
  void operator()(Range rows, Range columns) const {
    if (run) run(rows, columns);
  }

  std::function<void(Range rows, Range columns)> run = nullptr;
  const float* operand = nullptr;  // another input with the layout of C, to be prefetched
  // This is set if nothing else reads C. It may be called instead of `run`, on a block in a buffer.
  std::function<void(Range rows, Range columns, float* block, int64_t ld)> consume = nullptr;
};

struct Gemm {
  float* c_at(int64_t row, int64_t column) const {
    return c + (row * ldc + column) * (in_doubles ? 2 : 1);
  }

  Matrix a, b;
  float* c;
  int64_t ldc;
  int64_t rows, columns, depth;
  bool accumulate = false;
  Epilogue epilogue = {};
  bool in_pairs = false;    // of bfloat16s, to which operands are rounded; panels must be paired
  bool in_doubles = false;  // the operands are strided, and `c` really points to doubles
};

// Spreads the prefetch of a range of memory over a PanelGemm of these sizes.
Prefetch prefetch_evenly(const Microkernel& kernel, const void* data, int64_t bytes, int64_t rows,
                         int64_t depth);

// Scratch memory that one thread needs.
int64_t workspace_bytes();

// The layout of a B that is packed whole.
struct Panels {
  int64_t rows() const { return paired ? ceil_div(depth, 2) : depth; }
  int64_t bytes() const { return 4 * rows() * round_up(columns, simd().panel_width); }
  void pack(const Matrix& b, float* to, int threads) const;
  Matrix at(const float* packed) const {
    return {.panels = packed, .panel_rows = rows(), .paired = paired};
  }

  int64_t depth, columns;
  bool paired = false;
};

void multiply(const Gemm& gemm, char* workspace);
void multiply_part(const Gemm& gemm, Range rows, Range columns, char* workspace);
// `gemm(i)` gives each of `count` GEMMs of equal sizes. `workspace` has room for all threads.
void multiply_all(int64_t count, const std::function<Gemm(int64_t)>& gemm, int threads,
                  char* workspace);

}  // namespace tarry::cpu
