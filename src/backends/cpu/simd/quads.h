// The register tile of a GEMM of int8 codes, which sums exactly in int32.
#pragma once

#include "backends/cpu/simd/dequantize.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

constexpr int kPanelWidth = kPanelVectors * kLanes, kQuadTileRows = kRegisters == 32 ? 6 : 4;

TARRY_INLINE Words load(const uint32_t* from) {
  Words x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

TARRY_INLINE Ints signed_byte(Words quads, int i) { return (Ints)(quads << (24 - 8 * i)) >> 24; }

// Each kind of dot product adds the products of four unsigned and four signed bytes to a lane.
struct ExactDot {
  static constexpr bool kSaturates = false;     // see `Spill`
  static constexpr bool kNarrow = false;        // its sums hold only one block
  static constexpr bool kUndoesOffset = false;  // of the weight's codes, so that no sum needs to
  static TARRY_INLINE Words finish(Words sum) { return sum; }
};

struct PortableDot : ExactDot {
  static TARRY_INLINE void add(Words& sum, Words unsigned_quads, Words signed_quads) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i)
      sum += (unsigned_quads >> 8 * i & 255) * (Words)signed_byte(signed_quads, i);
  }
};

#if defined(__AVX2__)
struct PairwiseDot : ExactDot {
  static constexpr bool kSaturates = true;
  static TARRY_INLINE void add(Words& sum, Words unsigned_quads, Words signed_quads) {
    // With intrinsics, GCC would start all products of a tile first, and run out of registers.
    Words pairs;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum), "=&v"(pairs)
        : "v"(unsigned_quads), "v"(signed_quads), "v"(Words{} + 0x10001));
  }
};

// For nibbles, a block's products can be summed in two halves of 16 bits: 16 * 15 * 128 fits.
struct NarrowDot : ExactDot {
  static constexpr bool kNarrow = true;
  static TARRY_INLINE void add(Words& sum, Words unsigned_quads, Words signed_quads) {
    Words pairs;
    asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
        : "+v"(sum), "=&v"(pairs)
        : "v"(unsigned_quads), "v"(signed_quads));
  }
  static TARRY_INLINE Words finish(Words sum) {
    asm("vpmaddwd %1, %0, %0" : "+v"(sum) : "v"(Words{} + 0x10001));
    return sum;
  }
};

struct VnniDot : ExactDot {
  static TARRY_INLINE void add(Words& sum, Words unsigned_quads, Words signed_quads) {
#if defined(__AVX512F__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_quads), "v"(signed_quads));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_quads), "x"(signed_quads));
#endif
  }
};

TARRY_INLINE unsigned nonzero_lanes(Words x) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)x, (__m512i)x);
#else
  return _mm256_movemask_ps((__m256)(x != 0));
#endif
}
#elif defined(__aarch64__)
// This instruction takes only signed bytes, which nibbles with their offset are too.
template <bool kBytes>
struct SignedDot : ExactDot {
  static constexpr bool kUndoesOffset = kBytes;
  static TARRY_INLINE void add(Words& sum, Words unsigned_quads, Words signed_quads) {
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum)
        : "w"(kBytes ? unsigned_quads ^ 0x80808080 : unsigned_quads), "w"(signed_quads));
  }
};

struct MixedDot : ExactDot {
  static TARRY_INLINE void add(Words& sum, Words unsigned_quads, Words signed_quads) {
    asm(".arch armv8.2-a+i8mm\n usdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum)
        : "w"(unsigned_quads), "w"(signed_quads));
  }
};
#endif

inline void pack_quads(const Codes& codes, uint32_t* to) {
  for_each_quad(codes, 0, codes.depth,
                [&](int64_t column, int64_t k, Words quads) __attribute__((always_inline)) {
                  __builtin_memcpy(to + k / 4 * kPanelWidth + column, &quads, sizeof quads);
                });
}

TARRY_INLINE Ints pair_sum(Words quads, int pair) {
  return signed_byte(quads, 2 * pair) + signed_byte(quads, 2 * pair + 1);
}

// The codes that have to be multiplied apart from their neighbours. 255 * 128 fits in 16 bits, and
// so do two products of opposite signs.
TARRY_INLINE Words spills_of(Words quads) {
  return quads & (((Words)((Words)(pair_sum(quads, 0) + 128) > 256) & 0xff00) |
                  ((Words)((Words)(pair_sum(quads, 1) + 128) > 256) & 0xff000000));
}

template <typename Dot>
void prepare_quads(const uint8_t* codes, int64_t depth, int bits, const QuadRows& to) {
  Spill* spill = to.spills;
  for (int64_t group = 0; group < to.groups; ++group) {
    const int64_t end = least(to.depth, (group + 1) * to.group);
    Ints sums{};
    for (int64_t k = group * to.group; k < end; k += kLanes) {
      Words quads = load_bytes(codes + 4 * k, least(depth, 4 * end) - 4 * k);
      sums += pair_sum(quads, 0) + pair_sum(quads, 1);
#if defined(__AVX2__)
      if (Dot::kSaturates) {
        const Words moved = spills_of(quads);
        quads ^= moved;
        for (unsigned lanes = nonzero_lanes(moved); lanes != 0; lanes &= lanes - 1) {
          const int lane = __builtin_ctz(lanes);
          *spill++ = {static_cast<int32_t>(k + lane), moved[lane]};
        }
      }
#endif
      store(reinterpret_cast<float*>(to.quads + k), (Floats)quads, least(kLanes, end - k));
    }
    uint32_t sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
    to.offsets[group] = Dot::kUndoesOffset ? 0 : 0 - (sum << (bits - 1));
  }
  *spill = {INT32_MAX, 0};
}

template <typename Dot, int kRows>
void multiply_quad_tile(const QuadGemm& p, int64_t row) {
  const int64_t depth = p.a.depth, groups = p.a.groups;
  const uint32_t *const a = p.a.quads + row * depth, *const b = p.b;
  const Spill* spills[kRows];
  // The integer sums take all the registers, so these are kept in memory on purpose.
  Floats memory[kRows][kPanelVectors], (*totals)[kPanelVectors] = memory;
  asm("" : "+r"(totals) : : "memory");
  for (int i = 0; i < kRows; ++i) {
    spills[i] = p.a.spills + (row + i) * (depth + 1);
#pragma GCC unroll 4
    for (int j = 0; j < kPanelVectors; ++j) {
      __builtin_prefetch(p.c + (row + i) * p.ldc + j * kLanes, 1, 2);
      totals[i][j] = Floats{};
    }
  }
  for (int64_t group = 0, k = 0; k < depth;) {
    const int64_t group_end = least(depth, (group + 1) * p.a.group),
                  end = Dot::kNarrow ? least(group_end, k + kBlock / 4) : group_end;
    Words sums[kRows][kPanelVectors] = {};
    do {
      Words line[kPanelVectors];
#pragma GCC unroll 4
      for (int j = 0; j < kPanelVectors; ++j) line[j] = load(b + k * kPanelWidth + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const Words x = Words{} + a[i * depth + k];
#pragma GCC unroll 4
        for (int j = 0; j < kPanelVectors; ++j) Dot::add(sums[i][j], line[j], x);
      }
    } while (++k < end);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      for (const Spill*& spill = spills[i]; Dot::kSaturates && spill->position < end; ++spill) {
        const uint32_t* line = b + int64_t{spill->position} * kPanelWidth;
#pragma GCC unroll 4
        for (int j = 0; j < kPanelVectors; ++j)
          Dot::add(sums[i][j], load(line + j * kLanes), Words{} + spill->quad);
      }
      const int64_t own = (row + i) * groups + group;
      const Words offset = Words{} + (end == group_end ? p.a.offsets[own] : 0);
      if (p.b_scales == nullptr) {
#pragma GCC unroll 4
        for (int j = 0; j < kPanelVectors; ++j)
          totals[i][j] = (Floats)((Words)totals[i][j] + Dot::finish(sums[i][j]) + offset);
        continue;
      }
      const Floats scale = repeat(p.a.scales[own]);
#pragma GCC unroll 4
      for (int j = 0; j < kPanelVectors; ++j) {
        totals[i][j] += to_floats((Ints)(Dot::finish(sums[i][j]) + offset)) * scale *
                        load(p.b_scales + group * kPanelWidth + j * kLanes);
      }
    }
    if (end == group_end) ++group;
  }
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < p.columns; j += kLanes)
      store(p.c + (row + i) * p.ldc + j, totals[i][j / kLanes], least(kLanes, p.columns - j));
  }
}

template <typename Dot, int kRows>
TARRY_INLINE void multiply_quad_rows(const QuadGemm& p, int64_t row) {
  for (; row + kRows <= p.rows; row += kRows) multiply_quad_tile<Dot, kRows>(p, row);
  if constexpr (kRows > 1) multiply_quad_rows<Dot, kRows - 1>(p, row);
}

template <typename Dot>
void multiply_quads(const QuadGemm& p) {
  multiply_quad_rows<Dot, kQuadTileRows>(p, 0);
}

inline int64_t row_bytes(const Codes& b) {
  return b.bits == 8 ? b.depth : (b.depth + kBlock - 1) / kBlock * 16;
}

template <typename Dot>
void prepare_row(const int8_t* codes, const float* scales, const Codes& b, uint32_t* to) {
  const auto* const bytes = reinterpret_cast<const uint8_t*>(codes);
  int64_t group = 0, group_end = b.group;
  for (int64_t byte = 0; byte < row_bytes(b); byte += 4 * kLanes, to += kRowParts * kLanes) {
    Words parts[kRowParts] = {};
    for (int lane = 0; lane < kLanes; lane += 4) {
      const int64_t k = (byte + 4 * lane) * (b.bits == 4 ? 2 : 1);
      if (k >= group_end && k < b.depth) ++group, group_end += b.group;
      for (int half = 0; half < 8 / b.bits && k + 16 * half < b.depth; ++half) {
        const Words some = load_bytes(bytes + k + 16 * half, least(16, b.depth - k - 16 * half));
        __builtin_memcpy(reinterpret_cast<char*>(&parts[half]) + 4 * lane, &some, 16);
      }
      for (int i = lane; i < lane + 4; ++i) {
        parts[kRowScales][i] = __builtin_bit_cast(uint32_t, scales[group]);
        parts[kRowGroups][i] = static_cast<uint32_t>(group);
      }
    }
    for (int part = kFirstQuads; part <= kSecondQuads && !Dot::kUndoesOffset; ++part)
      parts[kRowOffsets] -= (Words)(pair_sum(parts[part], 0) + pair_sum(parts[part], 1))
                            << (b.bits - 1);
    if (Dot::kSaturates) parts[kFirstQuads] ^= parts[kSecondQuads] = spills_of(parts[kFirstQuads]);
    __builtin_memcpy(to, parts, sizeof parts);
  }
}

// With a `step` of 0, the four columns are the same, as in `dot_codes`.
template <typename Dot, bool kNibbles>
__attribute__((noinline)) void dot_quads(const uint32_t* a, const Codes& b, int64_t column,
                                         int64_t step, float* c) {
  const int64_t stride = b.stride * step, scale_stride = b.scale_stride * step;
  const uint8_t *data = b.data + column * b.stride, *ahead = data + 4 * stride + 2048;
  const float* const scales = b.scales + column * b.scale_stride;
  Floats sums[4] = {};
  const auto add = [&](int64_t count) __attribute__((always_inline)) {
    const uint32_t group = a[kRowGroups * kLanes];
    const auto groups = (Ints)(load(a + kRowGroups * kLanes) - group);
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      if (j * 64 < 16 * kLanes) __builtin_prefetch(ahead + j * 64, 0, 2);
      const Words bits = load_bytes(data + j * stride, count);
      Words sum{};
      Dot::add(sum, kNibbles ? bits & 0x0f0f0f0f : bits ^ 0x80808080, load(a));
      if (kNibbles || Dot::kSaturates) {
        Dot::add(sum, kNibbles ? bits >> 4 & 0x0f0f0f0f : bits ^ 0x80808080,
                 load(a + kSecondQuads * kLanes));
      }
      sum = Dot::finish(sum) + load(a + kRowOffsets * kLanes);
      sums[j] += to_floats((Ints)sum) * (Floats)load(a + kRowScales * kLanes) *
                 permute(load(scales + j * scale_stride + group), groups);
    }
    a += kRowParts * kLanes, data += 4 * kLanes, ahead += 16 * kLanes;
  };
  int64_t left = row_bytes(b);
  for (; left >= 4 * kLanes; left -= 4 * kLanes) add(4 * kLanes);
  if (left > 0) add(left);
  store_sums(c + column, sums, step == 0 ? 1 : 4);
}

template <typename Dot, bool kNibbles>
void multiply_row(const uint32_t* a, const Codes& b, float* c) {
  for (int64_t column = 0; column < b.columns;) {
    const bool is_whole = column + 4 <= b.columns;
    dot_quads<Dot, kNibbles>(a, b, column, is_whole ? 1 : 0, c);
    column += is_whole ? 4 : 1;
  }
}

template <typename Dot, bool kNibbles>
constexpr IntegerKernel kIntegerKernel = {prepare_quads<Dot>, multiply_quads<Dot>, kQuadTileRows,
                                          prepare_row<Dot>, multiply_row<Dot, kNibbles>};

template <typename Dot, typename NibbleDot = Dot>
constexpr IntegerKernels kIntegerKernels = {kIntegerKernel<Dot, false>,
                                            kIntegerKernel<NibbleDot, true>};

}  // namespace
}  // namespace tarry::cpu
