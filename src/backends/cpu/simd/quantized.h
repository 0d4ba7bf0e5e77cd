// The kernels for quantised weights, compiled once for each instruction set. The layout of codes
// is in ir/library/quantized_matmul.h. A row of the weight is a column of the product.
#pragma once

#include <cstdint>

namespace tarry::cpu {

// Some rows of a weight. Their scales and zeros have been widened to floats.
struct Codes {
  const uint8_t* data;
  int64_t stride;  // in bytes
  int bits;
  int64_t columns, depth, group;
  const float *scales = nullptr, *zeros = nullptr;  // the latter may stay null
  int64_t scale_stride = 0;
  bool rounds = false;
};

// Integer kernels work on *quads*: four codes that are neighbours along K, in 32 bits.
//
// Without VNNI, x86 adds each two products in 16 bits, and saturates. So where two neighbours in a
// row of A are large, one of them is moved to a spill, which is multiplied by itself.
struct Spill {
  int32_t position;  // of its quad; INT32_MAX ends a row's list
  uint32_t quad;
};

// The left matrix, as the integer kernels read it.
struct QuadRows {
  uint32_t* quads;    // `depth` for each row
  Spill* spills;      // `depth + 1` for each row
  uint32_t* offsets;  // for each group: undoes what was added to make the weight's codes unsigned
  float* scales;      // for each group
  int64_t depth, group;  // in quads
  int64_t groups;
};

// C = A B for one panel of columns.
struct QuadGemm {
  int64_t rows, columns;
  QuadRows a;
  const uint32_t* b;      // [quad][panel_width], unsigned
  const float* b_scales;  // [group][panel_width]; if null, C is of int32
  float* c;
  int64_t ldc;
};

// A single row of codes can meet a weight that is not packed. For each vector of the weight's
// bytes, it has a vector of each of these, in this order.
enum RowPart : uint8_t {
  kFirstQuads,   // for the bytes, or for their low nibbles
  kSecondQuads,  // the spills, or those for the high nibbles
  kRowOffsets,
  kRowScales,
  kRowGroups,
  kRowParts
};

struct IntegerKernel {
  // Fills in the first row of `to`, except its scales, for a weight with codes of `bits`.
  void (*prepare)(const uint8_t* codes, int64_t depth, int bits, const QuadRows& to);
  void (*multiply)(const QuadGemm& gemm);
  int64_t tile_rows;
  // The same for a single row. Scales are [column][group], and readable for a vector beyond.
  void (*prepare_row)(const int8_t* codes, const float* scales, const Codes& b, uint32_t* to);
  void (*multiply_row)(const uint32_t* a, const Codes& b, float* c);
};

struct IntegerKernels {
  IntegerKernel bytes, nibbles;  // by the weight
};

struct QuantizedKernels {
  // C = A B for any rows of floats, which are padded with zeros to whole blocks. It reads the codes
  // once for each `kFewRows` rows. Scales are [column][group].
  void (*multiply_few)(int64_t rows, const float* a, int64_t lda, const Codes& b, float* c,
                       int64_t ldc);
  // These two take at most a panel of columns. The first writes the weights from `begin` to `end`
  // along K as rows. Its scales are [group][column], from the group of `begin` on.
  void (*dequantize)(const Codes& codes, int64_t begin, int64_t end, float* to, int64_t ld);
  void (*pack_quads)(const Codes& codes, uint32_t* to);
  IntegerKernels integers;
  IntegerKernels vnni;  // needs AVX512-VNNI or AVX-VNNI, by the table; null in the baseline
};

extern const QuantizedKernels kQuantizedAvx512, kQuantizedAvx2, kQuantizedBaseline;
// The first goes with the table for AVX-512, and the others with AArch64's baseline.
extern const IntegerKernels kAmxIntegers, kDotProdIntegers, kI8mmIntegers;

}  // namespace tarry::cpu
