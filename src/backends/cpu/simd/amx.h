// GEMM on pairs of bfloat16s, or on quads of bytes, in AMX's eight tile registers. Each has 16 rows
// of 64 bytes. Both kinds of operand are moved as if they were floats.
//
// `Tiles` supplies the instructions, so that tests can run all of this on a scalar model of them.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

constexpr int64_t kTileSide = 16, kAmxSide = 2 * kTileSide;

// The registers hold two by two tiles of C, two of A and two of B.
constexpr int kTileC = 0, kTileA = 4, kTileB = 6;

// The operand of LDTILECFG.
struct alignas(64) TileConfig {
  uint8_t palette = 1, start_row = 0, reserved[14] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};

// Only the last tile along an axis can be short. One that is not needed keeps its full size, so
// that all multiples of 16 share a configuration.
TARRY_INLINE int64_t tile_extent(int64_t extent, int tile) {
  const int64_t rest = extent - tile * kTileSide;
  return rest > 0 && rest < kTileSide ? rest : kTileSide;
}

template <typename Tiles>
void configure_tiles(int64_t rows, int64_t columns) {
  TileConfig wanted;
  const auto set = [&](int tile, int64_t height, int64_t width) {
    wanted.rows[tile] = height;
    wanted.row_bytes[tile] = 4 * width;
  };
  for (int i = 0; i < 2; ++i) {
    set(kTileA + i, tile_extent(rows, i), kTileSide);
    set(kTileB + i, kTileSide, tile_extent(columns, i));
    for (int j = 0; j < 2; ++j)
      set(kTileC + 2 * i + j, tile_extent(rows, i), tile_extent(columns, j));
  }
  // Loading a configuration takes twenty times as long as reading it. What was loaded last cannot
  // be remembered, as PyTorch's kernels use the registers too.
  TileConfig current;
  Tiles::store_config(current);
  if (__builtin_memcmp(&current, &wanted, sizeof wanted) != 0) Tiles::load_config(wanted);
}

// A whole tile's worth of `from`, with zeros beyond its rows and columns.
TARRY_INLINE void pad_tile(const float* from, int64_t ld, int64_t rows, int64_t columns,
                           float* to) {
  for (int64_t i = 0; i < kTileSide; ++i) {
    for (int64_t j = 0; j < kTileSide; j += kLanes) {
      const bool inside = i < rows && j < columns;
      store(to + i * kTileSide + j,
            inside ? load(from + i * ld + j, least(kLanes, columns - j)) : Floats{});
    }
  }
}

// One or two tiles of C down, and one or two across.
template <typename Tiles, bool kTall, bool kWide>
struct TileBlock {
  static TARRY_INLINE void add(const float* a, const float* a_below, int64_t lda, const float* b,
                               const float* b_right, int64_t ldb) {
    Tiles::template load<kTileA>(a, lda);
    // The rows of A are used again for the next columns, so B should not push them out of L1.
    Tiles::template stream<kTileB>(b, ldb);
    Tiles::template multiply<kTileC, kTileA, kTileB>();
    if constexpr (kWide) {
      Tiles::template stream<kTileB + 1>(b_right, ldb);
      Tiles::template multiply<kTileC + 1, kTileA, kTileB + 1>();
    }
    if constexpr (kTall) {
      Tiles::template load<kTileA + 1>(a_below, lda);
      Tiles::template multiply<kTileC + 2, kTileA + 1, kTileB>();
      if constexpr (kWide) Tiles::template multiply<kTileC + 3, kTileA + 1, kTileB + 1>();
    }
  }

  template <typename Visit>
  static TARRY_INLINE void for_each_sum(float* c, int64_t ldc, const Visit& visit) {
    visit.template operator()<kTileC>(c);
    if constexpr (kWide) visit.template operator()<kTileC + 1>(c + kTileSide);
    if constexpr (kTall) visit.template operator()<kTileC + 2>(c + kTileSide * ldc);
    if constexpr (kTall && kWide) visit.template operator()<kTileC + 3>(c + kTileSide * (ldc + 1));
  }

  static void multiply(const PanelGemm& p, int64_t row, int64_t column, const char*& prefetch) {
    const int64_t lda = p.lda, ldb = p.ldb, ldc = p.ldc, step = p.prefetch.per_step;
    const int64_t below = kTall ? kTileSide * lda : 0, right = kWide ? kTileSide : 0;
    const float *a = p.a + row * lda, *b = p.b + column;
    float* const c = p.c + row * ldc + column;
    for_each_sum(c, ldc, [&]<int kTile>(const float* sums) {
      p.accumulate ? Tiles::template load<kTile>(sums, ldc) : Tiles::template zero<kTile>();
    });
    const int64_t whole = p.depth / kTileSide * kTileSide, rest = p.depth - whole;
    const char* next = prefetch;
    for (int64_t k = 0; k < whole; k += kTileSide) {
      // A tile store stalls until its lines are in cache, so they are prefetched.
      for (int64_t i = k / 4; k < 4 * kAmxSide && i < k / 4 + 4; ++i) {
        __builtin_prefetch(c + i * ldc, 1);
        __builtin_prefetch(c + i * ldc + right, 1);
      }
      // A panel is two blocks wide, and each prefetches half of the lines.
      if (next != nullptr) {
#pragma GCC unroll 8
        for (int i = 0; i < kTileSide / 2; ++i, next += step) __builtin_prefetch(next, 0, 2);
      }
      add(a + k, a + below + k, lda, b + k * ldb, b + k * ldb + right, ldb);
    }
    prefetch = next;
    if (rest > 0) {
      // Both sides get zeros, as one zero would not hide a NaN on the other.
      alignas(64) float ends[4][kTileSide * kTileSide];
      const int64_t rows = p.rows - row, columns = p.columns - column;
      pad_tile(a + whole, lda, rows, rest, ends[0]);
      if (kTall) pad_tile(a + below + whole, lda, rows - kTileSide, rest, ends[1]);
      pad_tile(b + whole * ldb, ldb, rest, columns, ends[2]);
      if (kWide) pad_tile(b + whole * ldb + right, ldb, rest, columns - kTileSide, ends[3]);
      add(ends[0], ends[1], kTileSide, ends[2], ends[3], kTileSide);
    }
    for_each_sum(c, ldc, [&]<int kTile>(float* sums) { Tiles::template store<kTile>(sums, ldc); });
  }
};

template <typename Tiles>
void multiply_in_tiles(const PanelGemm& p) {
  int64_t configured_rows = 0, configured_columns = 0;
  for (int64_t row = 0; row < p.rows; row += kAmxSide) {
    const char* prefetch = p.prefetch.data;
    if (prefetch != nullptr) prefetch += row / kAmxSide * p.prefetch.per_tile;
    for (int64_t column = 0; column < p.columns; column += kAmxSide) {
      const int64_t rows = least(kAmxSide, p.rows - row),
                    columns = least(kAmxSide, p.columns - column);
      if (rows != configured_rows || columns != configured_columns)
        configure_tiles<Tiles>(configured_rows = rows, configured_columns = columns);
      const bool tall = rows > kTileSide, wide = columns > kTileSide;
      const auto multiply = tall && wide ? TileBlock<Tiles, true, true>::multiply
                            : tall       ? TileBlock<Tiles, true, false>::multiply
                            : wide       ? TileBlock<Tiles, false, true>::multiply
                                         : TileBlock<Tiles, false, false>::multiply;
      multiply(p, row, column, prefetch);
    }
  }
}

template <typename Tiles>
constexpr Microkernel kTileKernel = {.multiply = multiply_in_tiles<Tiles>,
                                     .tile_rows = kAmxSide,
                                     .strip_rows = kAmxSide,
                                     .block_rows = kAmxSide,
                                     .most_depth = 1024,
                                     .speed = 8};

#if defined(__AVX512F__)
// Strides count floats. The compiler knows nothing of the registers, so `volatile` keeps the order.
struct Amx {
  static TARRY_INLINE void store_config(TileConfig& to) { asm volatile("sttilecfg %0" : "=m"(to)); }
  static TARRY_INLINE void load_config(const TileConfig& from) {
    asm volatile("ldtilecfg %0" ::"m"(from));
  }
  template <int kTile>
  static TARRY_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
  }
  template <int kTile>
  static TARRY_INLINE void load(const float* from, int64_t ld) {
    asm volatile("tileloadd (%1,%2,4), %%tmm%c0" ::"i"(kTile), "r"(from), "r"(ld) : "memory");
  }
  template <int kTile>
  static TARRY_INLINE void stream(const float* from, int64_t ld) {
    asm volatile("tileloaddt1 (%1,%2,4), %%tmm%c0" ::"i"(kTile), "r"(from), "r"(ld) : "memory");
  }
  template <int kTile>
  static TARRY_INLINE void store(float* to,
                                 int64_t ld) {  // NOLINT(readability-non-const-parameter)
    asm volatile("tilestored %%tmm%c0, (%1,%2,4)" ::"i"(kTile), "r"(to), "r"(ld) : "memory");
  }
  template <int kSum, int kLeft, int kRight>
  static TARRY_INLINE void multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSum), "i"(kLeft), "i"(kRight));
  }
};

// Signed bytes on the left, unsigned ones on the right, and sums of int32.
struct AmxQuads : Amx {
  template <int kSum, int kLeft, int kRight>
  static TARRY_INLINE void multiply() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSum), "i"(kLeft), "i"(kRight));
  }
};
#endif

}  // namespace
}  // namespace tarry::cpu
