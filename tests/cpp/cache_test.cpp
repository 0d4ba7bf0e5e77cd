#include <gtest/gtest.h>
#include <unistd.h>

#include "support/disk_cache.h"
#include "support/lru.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

TEST(DiskCache, WhatFitsTheBudgetIsLoadedAgain) {
  const std::string folder = testing::TempDir() + "tarry-" + std::to_string(getpid()),
                    before = settings().cache_dir.text();
  settings().cache_dir.set(folder);
  const std::string large(65 << 20, 'x');
  DiskCache().store("key", large);
  EXPECT_TRUE(DiskCache().load("key") == large);
  settings().cache_dir.set(before);
  std::filesystem::remove_all(folder);
}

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
