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
  std::array<Key, kLength> keys, indices;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<uint8_t, kLength> ties = {};
  keys.fill(~Key{0});
  for (int64_t i = 0; i < count; ++i) keys[i] = items[i].key, indices[i] = items[i].index;
  for (int64_t i = 0; i < count; ++i) {
    Key rank = 0;
    for (Key other : keys) rank += other < keys[i] ? 1 : 0;
    items[rank + ties[rank]++] = {keys[i], indices[i]};
  }
}

// Partitions around the median of three, which goes first. Returns where the upper part starts.
// Hoare's scans would stop at the positions in `high` from the left, and at those in `low` from the
// right. `room` takes two numbers for each item.
template <typename Key>
int64_t partition_around_median(SortItem<Key>* items, int64_t count, Key* room) {
  SortItem<Key>&a = items[1], &b = items[count / 2], &c = items[count - 1];
  std::swap(items[0], a < b ? b < c ? b : a < c ? c : a : a < c ? a : b < c ? c : b);
  const Key pivot = items[0].key;
  Key *const high = room, *const low = room + count;
  int64_t highs = 0, lows = 0;
  for (int64_t i = 1; i < count; ++i) {
    const Key key = items[i].key;
    high[highs] = low[lows] = static_cast<Key>(i);
    highs += key >= pivot ? 1 : 0;
    lows += key <= pivot ? 1 : 0;
  }
  auto end = static_cast<Key>(count);
  for (int64_t i = 0; i < highs; ++i) {
    if (i == lows || high[i] >= low[lows - 1 - i]) return std::min(high[i], end);
    end = low[lows - 1 - i];
    std::swap(items[high[i]], items[end]);
  }
  return end;
}

// After `levels` partitions, what is left is sorted as a heap.
template <typename Key>
void introsort(SortItem<Key>* items, int64_t count, Key* room, int levels) {
  for (; count > kLongestLeaf; --levels) {
    if (levels == 0) return std::partial_sort(items, items + count, items + count);
    const int64_t upper = partition_around_median(items, count, room);
    introsort(items + upper, count - upper, room, levels - 1);
    count = upper;
  }
  sort_by_rank(items, count);
}

template <typename Key>
void introsort(SortItem<Key>* items, int64_t count, Key* room) {
  introsort(items, count, room, 2 * (std::bit_width(static_cast<uint64_t>(count)) - 1));
}

}  // namespace tarry::cpu
