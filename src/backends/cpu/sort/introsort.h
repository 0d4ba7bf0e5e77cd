// A sort that leaves ties in the order that libstdc++'s `std::sort` does, as eager's unstable sort
// does. It picks the same pivots and makes the same exchanges, but does not branch on the keys.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/sort/keys.h"

namespace tarry::cpu {

constexpr int64_t kLongestLeaf = 16;

// A stable sort of at most `kLongestLeaf` items, which counts the keys that are less than each.
template <typename Key, int kLength = kLongestLeaf>
void sort_by_rank(SortItem<Key>* items, int64_t count) {
  if constexpr (kLength > 4) {
    if (count <= kLength / 2) return sort_by_rank<Key, kLength / 2>(items, count);
  }
  std::array<Key, kLength> keys, indices, ranks;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  keys.fill(~Key{0});
  for (int64_t i = 0; i < count; ++i) keys[i] = items[i].key, indices[i] = items[i].index;
  for (int32_t i = 0; i < count; ++i) {
    Key rank = 0;
    for (int32_t j = 0; j < kLength; ++j)
      rank += Key{keys[j] < keys[i]} | (Key{keys[j] == keys[i]} & Key{j < i});
    ranks[i] = rank;
  }
  for (int64_t i = 0; i < count; ++i) items[ranks[i]] = {keys[i], indices[i]};
}

// Partitions around the median of three, which goes first. Returns where the upper part starts.
// Hoare's two scans compare up to 64 items at a time, and keep a bit for each place to stop at.
template <typename Key>
int64_t partition_around_median(SortItem<Key>* items, int64_t count) {
  SortItem<Key>&a = items[1], &b = items[count / 2], &c = items[count - 1];
  std::swap(items[0], a < b ? b < c ? b : a < c ? c : a : a < c ? a : b < c ? c : b);
  const Key pivot = items[0].key;
  // The scans have compared the items before `left` and from `right` on. Bit 0 is the last of
  // those.
  int64_t left = 1, right = count, last_high = 0, last_low = count;
  uint64_t highs = 0, lows = 0;
  while (true) {
    while (highs == 0 && left < last_low) {
      for (const int64_t end = std::min(left + 64, last_low); left < end; ++left)
        highs = 2 * highs + uint64_t{items[left].key >= pivot};
    }
    const int high_bit = std::bit_width(highs) - 1;
    last_high = highs == 0 ? last_low : std::min(left - 1 - high_bit, last_low);
    while (lows == 0 && right > last_high + 1) {
      for (const int64_t end = std::max(right - 64, last_high + 1); right > end; --right)
        lows = 2 * lows + uint64_t{items[right - 1].key <= pivot};
    }
    const int low_bit = std::bit_width(lows) - 1;
    if (lows == 0 || right + low_bit <= last_high) return last_high;
    last_low = right + low_bit;
    std::swap(items[last_high], items[last_low]);
    highs ^= uint64_t{1} << high_bit, lows ^= uint64_t{1} << low_bit;
  }
}

// After `levels` partitions, what is left is sorted as a heap.
template <typename Key>
void introsort(SortItem<Key>* items, int64_t count, int levels) {
  for (; count > kLongestLeaf; --levels) {
    if (levels == 0) return std::partial_sort(items, items + count, items + count);
    const int64_t upper = partition_around_median(items, count);
    introsort(items + upper, count - upper, levels - 1);
    count = upper;
  }
  sort_by_rank(items, count);
}

template <typename Key>
void introsort(SortItem<Key>* items, int64_t count) {
  introsort(items, count, 2 * (std::bit_width(static_cast<uint64_t>(count)) - 1));
}

}  // namespace tarry::cpu
