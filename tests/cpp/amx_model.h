// AMX's instructions as Intel's manual defines them, in scalar code, but for the flushing of
// denormals. What would raise an exception on the CPU fails the test.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstring>

namespace tarry::test {

class AmxModel {
 public:
  template <typename Config>
  static void store_config(Config& to) {
    to = std::bit_cast<Config>(config_);
  }

  template <typename Config>
  static void load_config(const Config& from) {
    config_ = std::bit_cast<decltype(config_)>(from);
    EXPECT_EQ(config_[0], 1) << "the palette";
    for (int i = 1; i < 16; ++i) EXPECT_EQ(config_[i], 0) << "a reserved byte";
    for (int tile = 0; tile < 16; ++tile) {
      EXPECT_LE(rows(tile), tile < kTiles ? kSide : 0);
      EXPECT_LE(row_bytes(tile), tile < kTiles ? 4 * kSide : 0);
    }
    std::memset(tiles_, 0, sizeof tiles_);
  }

  template <int kTile>
  static void zero() {
    EXPECT_GT(rows(kTile), 0) << "the tile is not configured";
    std::memset(tiles_[kTile], 0, sizeof tiles_[kTile]);
  }

  template <int kTile>
  static void load(const float* from, int64_t ld) {
    zero<kTile>();
    for (int i = 0; i < rows(kTile); ++i)
      std::memcpy(tiles_[kTile][i], from + i * ld, row_bytes(kTile));
  }

  template <int kTile>
  static void stream(const float* from, int64_t ld) {
    load<kTile>(from, ld);
  }

  template <int kTile>
  static void store(float* to, int64_t ld) {
    for (int i = 0; i < rows(kTile); ++i)
      std::memcpy(to + i * ld, tiles_[kTile][i], row_bytes(kTile));
  }

  template <int kSum, int kLeft, int kRight>
  static void multiply() {
    add_products(kSum, kLeft, kRight, [](uint32_t& sum, uint32_t a, uint32_t b) {
      sum = std::bit_cast<uint32_t>(as_float(sum) + as_float(a << 16) * as_float(b << 16) +
                                    as_float(a & kHigh) * as_float(b & kHigh));
    });
  }

 protected:
  template <typename Add>
  static void add_products(int sum, int left, int right, const Add& add) {
    const int height = rows(sum), width = row_bytes(sum) / 4, depth = rows(right);
    ASSERT_TRUE(rows(left) == height && row_bytes(left) == 4 * depth &&
                row_bytes(right) == 4 * width);
    for (int i = 0; i < height; ++i) {
      for (int k = 0; k < depth; ++k) {
        for (int j = 0; j < width; ++j)
          add(tiles_[sum][i][j], tiles_[left][i][k], tiles_[right][k][j]);
      }
    }
  }

 private:
  static constexpr int kTiles = 8, kSide = 16;
  static constexpr uint32_t kHigh = 0xffff0000;

  static float as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
  static int rows(int tile) { return config_[48 + tile]; }
  static int row_bytes(int tile) { return config_[16 + 2 * tile] + 256 * config_[17 + 2 * tile]; }

  static inline thread_local std::array<uint8_t, 64> config_;
  static inline thread_local uint32_t tiles_[kTiles][kSide][kSide];
};

// TDPBSUD in place of TDPBF16PS.
struct AmxQuadModel : AmxModel {
  template <int kSum, int kLeft, int kRight>
  static void multiply() {
    add_products(kSum, kLeft, kRight, [](uint32_t& sum, uint32_t a, uint32_t b) {
      for (int shift = 0; shift < 32; shift += 8)
        sum += static_cast<int8_t>(a >> shift) * static_cast<uint8_t>(b >> shift);
    });
  }
};

}  // namespace tarry::test
