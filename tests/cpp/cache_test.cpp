#include <gtest/gtest.h>

#include "support/lru.h"

namespace tarry::runtime {
namespace {

TEST(Lru, ForgetsWhatWasUsedLongestAgo) {
  Lru<int, int> cache;
  for (int key : {1, 2, 3}) cache.insert(key, 10 * key, 1, 3);
  EXPECT_EQ(*cache.find(1), 10);
  cache.insert(4, 40, 2, 3);
  EXPECT_EQ(cache.size(), 2);
  EXPECT_NE(cache.find(1), nullptr);
}

TEST(Lru, ReplacingAnEntryReturnsItsCost) {
  Lru<int, int> cache;
  cache.insert(1, 0, 1, 3);
  for (int value = 0; value < 9; ++value) cache.insert(2, value, 2, 3);
  EXPECT_EQ(cache.size(), 2);
  EXPECT_EQ(*cache.find(2), 8);
}

TEST(Lru, TheNewestStaysWhateverItCosts) {
  Lru<int, int> cache;
  cache.insert(1, 10, 1, 3);
  cache.insert(2, 20, 100, 3);
  EXPECT_EQ(cache.find(1), nullptr);
  EXPECT_NE(cache.find(2), nullptr);
}

TEST(Lru, EqualHashesDoNotConfuseKeys) {
  Lru<int, int, decltype([](int) -> size_t { return 0; })> cache;
  cache.insert(1, 10, 1, 3);
  EXPECT_EQ(cache.find(2), nullptr);
}

}  // namespace
}  // namespace tarry::runtime
