// Counter-based random bits: Philox 2x32 with ten rounds (Salmon, Moraes, Dror and Shaw, 2011).
#pragma once

#include <cstdint>

namespace tarry::ir {

constexpr uint32_t kPhiloxMultiplier = 0xd256d193, kPhiloxKeyStep = 0x9e3779b9;
constexpr int kPhiloxRounds = 10;

constexpr uint64_t philox(uint64_t counter, uint32_t key) {
  uint64_t low = counter & 0xffffffff, high = counter >> 32;
  for (int round = 0; round < kPhiloxRounds; ++round, key += kPhiloxKeyStep) {
    const uint64_t product = low * kPhiloxMultiplier;
    low = (product >> 32) ^ key ^ high;
    high = product & 0xffffffff;
  }
  return high << 32 | low;
}

// How many counters attention's dropout sets aside for each query, on every back end.
constexpr int64_t counters_per_query(int64_t keys) { return (keys + 31) / 32 * 32 + 16; }

}  // namespace tarry::ir
