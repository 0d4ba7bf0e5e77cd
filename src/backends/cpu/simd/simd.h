// The inner loops of the hand-written steps, compiled once for each instruction set.
#pragma once

#include <cstdint>

#include "ir/dtype.h"

namespace tarry::cpu {

// Elements of a floating-point type. Strides count elements.
struct Strided {
  const char* data;
  ir::DType dtype;
  int64_t row_stride, column_stride;
};

// Drops element `i` of a row if the bits of counter `counter + i` fall below `threshold`.
struct Dropout {
  uint64_t counter;
  uint32_t key, threshold;
  float scale;
};

// Memory to prefetch into the L2 cache during a microkernel, one line for each step along K in each
// tile of rows.
struct Prefetch {
  const char* data = nullptr;
  int64_t per_step = 0, per_tile = 0;
};

// C (+)= A B, for at most one panel of columns. B's rows are readable to a multiple of the lanes.
struct PanelGemm {
  int64_t rows, columns, depth;
  const float* a;
  int64_t lda;
  const float* b;
  int64_t ldb;
  float* c;
  int64_t ldc;
  bool accumulate;
  Prefetch prefetch = {};
  // The epilogue's input with the layout of C, which is prefetched. It may be null.
  const float* epilogue_operand = nullptr;
};

// The innermost loop of a GEMM, and the block sizes that suit it. K counts 32-bit elements, which
// are floats or pairs of bfloat16s. With doubles it counts those, and all else counts their halves.
struct Microkernel {
  // Whether it multiplies faster than memory can supply the operands.
  bool is_fast() const { return speed > 2; }

  void (*multiply)(const PanelGemm& gemm);
  int64_t tile_rows;   // of the block of C that stays in registers
  int64_t strip_rows;  // of A that stay in the L1 cache across the panels of B
  int64_t block_rows;  // of A that are copied together
  int64_t most_depth;
  int64_t speed;  // its throughput, relative to that of vectors of floats
};

// C = A B for `count` pairs of operands, all of floats or all of doubles. The results are adjacent.
struct UnpackedGemm {
  int64_t rows, columns, depth;
  Strided a, b;
  void* c;
  int64_t ldc, count = 1, a_step = 0, b_step = 0;
};

// The weighted sum of the table's rows `ids[begin]` to `ids[end - 1]`. Ids are clamped.
struct Bag {
  const float* table;
  int64_t rows, columns, ld;
  const int64_t* ids;
  int64_t id_count;
  const float* weights;  // or null
  int64_t begin = 0, end = 0;
  float* sum = nullptr;
};

// A run of points along a line of an image, each with `channels` floats.
struct TapRun {
  int64_t points, channels, width, taps;  // `width` channels make a group
  const float* const* inputs;             // for each tap, at the first point
  int64_t input_step;
  float* const* weights;  // for each tap, the first of `width` rows
  int64_t weight_step;
  float* output;
  int64_t output_step;
};

// The points of a small square, row by row, before and after a Winograd transform.
struct Square {
  const void* from[16] = {};
  float* to[16] = {};
  int64_t channels;
  ir::DType dtype = ir::DType::F32;  // of `from`
};

struct Simd {
  int lanes;
  int panel_width;  // of the block of C that stays in registers

  Microkernel floats, doubles;
  void (*multiply_unpacked)(const UnpackedGemm& gemm);
  // Round a matrix with contiguous rows to bfloat16, and pair neighbouring rows or columns.
  using Pairing = void (*)(const Strided& from, int64_t rows, int64_t columns, float* to,
                           int64_t ld);
  Pairing pair_rows, pair_columns;
  // C (+)= A B, for at most `kFewRows` rows and a B whose columns or rows are contiguous.
  void (*multiply_few)(int64_t rows, int64_t columns, int64_t depth, const float* a, int64_t lda,
                       const Strided& b, float* c, int64_t ldc, bool accumulate);
  // Copies to row-major floats. With `pad`, rows are filled with zeros to a multiple of `lanes`.
  void (*copy)(const Strided& from, int64_t rows, int64_t columns, float* to, int64_t ld, bool pad);

  // output = the sum over the taps of input * weight
  void (*depthwise)(const TapRun& run);
  // weight += the sum over the points of input * output
  void (*depthwise_weights)(const TapRun& run);
  void (*sum_bag)(const Bag& bag);

  // Replaces scores by softmax(scale * scores + bias), and returns the log of the normaliser. That
  // is minus infinity if all are masked.
  float (*softmax)(float* scores, const float* bias, int64_t count, float scale,
                   const Dropout* dropout);
  // Replaces scores by the weights after dropout, and their gradient by that of the scores.
  void (*softmax_backward)(float* scores, float* grad, const float* bias, int64_t count,
                           float scale, float log_normaliser, float delta, const Dropout* dropout);

  // Three transforms lead into Winograd's 4x4 basis, and two out of it. The latter return whether
  // all their results are finite.
  using Transform = bool (*)(const Square& square);
  Transform transform_input, transform_filter, transform_output_gradient;
  Transform transform_output, transform_filter_gradient;
};

constexpr int kFewRows = 4, kWidestPanel = 64, kWidestGroup = 8;
// A wide B is read this many rows at a time, which the hardware can prefetch.
constexpr int kStreams = 8;

extern const Simd kAvx512, kAvx2, kBaseline;
extern const Microkernel kAmx, kAvx512Pairs, kNeonPairs;

}  // namespace tarry::cpu
