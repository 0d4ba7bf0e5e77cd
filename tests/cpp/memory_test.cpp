// The allocators and the arena planner.
#include <cstring>

#include "backends/cpu/exec/arena.h"
#include "support.h"
#include "support/settings.h"

namespace tarry::test {
namespace {

using runtime::Allocator;
using runtime::Block;

constexpr size_t kMegabyte = 1 << 20;

TEST(Allocator, BlocksAreAlignedAndWasteLittle) {
  for (auto kind : {Allocator::Kind::Device, Allocator::Kind::Pinned}) {
    Allocator allocator(kind);
    for (size_t bytes = 0; bytes < 4 * kMegabyte; bytes += bytes / 3 + 1) {
      const Block block = allocator.allocate(bytes);
      ASSERT_EQ(reinterpret_cast<uintptr_t>(block.data()) % 64, 0);
      ASSERT_GE(block.size(), bytes);
      ASSERT_LE(block.size(), bytes + bytes / 8 + 64);
      std::memset(block.data(), 1, block.size());
    }
    EXPECT_EQ(allocator.usage().in_use, 0);
  }
}

TEST(Allocator, ReusesOnlyWhatWasGivenBack) {
  Allocator allocator(Allocator::Kind::Device);
  Block first = allocator.allocate(1024);
  const char* address = first.data();
  const Block second = allocator.allocate(1024);
  EXPECT_NE(second.data(), address);
  first = {};
  EXPECT_EQ(allocator.usage().cached, 1024);
  EXPECT_EQ(allocator.allocate(1000).data(), address);
  allocator.empty_cache();
  EXPECT_EQ(allocator.usage().cached, 0);
  EXPECT_EQ(allocator.usage().peak, 2048);
  allocator.reset_peak();
  EXPECT_EQ(allocator.usage().peak, 1024);
}

TEST(Allocator, OnlyALooseFitTakesALargerBlock) {
  Allocator allocator(Allocator::Kind::Device);
  allocator.allocate(8 * kMegabyte);
  EXPECT_EQ(allocator.allocate(2 * kMegabyte, Allocator::Fit::Loose).size(), 8 * kMegabyte);
  EXPECT_EQ(allocator.allocate(2 * kMegabyte).size(), 2 * kMegabyte);
}

TEST(Allocator, KeepsToTheLimitAndOutlivesAFailure) {
  Allocator allocator(Allocator::Kind::Device);
  EXPECT_THROW(allocator.allocate(SIZE_MAX), runtime::OutOfMemory);
  settings().memory_limit.set(std::to_string(4 * kMegabyte));
  allocator.allocate(2 * kMegabyte);
  const Block held = allocator.allocate(3 * kMegabyte);
  EXPECT_EQ(allocator.usage().cached, 0);
  EXPECT_THROW(allocator.allocate(2 * kMegabyte), runtime::OutOfMemory);
  EXPECT_TRUE(allocator.allocate(kMegabyte));
  settings().memory_limit.set("0");
}

TEST(Arena, LiveRangesNeverOverlapAndGapsJoin) {
  Random random(0);
  cpu::ArenaPlanner arena;
  std::vector<std::pair<int64_t, int64_t>> live;
  for (int i = 0; i < 5000; ++i) {
    if (!live.empty() && random.one_in(2)) {
      const auto range = live.begin() + random.below(live.size());
      arena.give_back(range->first, range->second);
      live.erase(range);
      continue;
    }
    const int64_t bytes = random.below(3000), offset = arena.take(bytes);
    ASSERT_EQ(offset % 64, 0);
    ASSERT_LE(offset + bytes, arena.size());
    for (auto [start, length] : live)
      ASSERT_TRUE(offset + bytes <= start || start + length <= offset);
    live.emplace_back(offset, bytes);
  }
  for (auto [offset, bytes] : live) arena.give_back(offset, bytes);
  EXPECT_EQ(arena.take(arena.size()), 0);
}

TEST(Arena, TakesTheSmallestGapAndGrowsTheLast) {
  cpu::ArenaPlanner arena;
  std::vector<int64_t> at;
  for (int64_t bytes : {256, 64, 128, 64, 64}) at.push_back(arena.take(bytes));
  arena.give_back(at[0], 256);
  arena.give_back(at[2], 128);
  arena.give_back(at[4], 64);
  EXPECT_EQ(arena.take(100), at[2]);
  EXPECT_EQ(arena.take(512), at[4]);
  EXPECT_EQ(arena.size(), at[4] + 512);
}

}  // namespace
}  // namespace tarry::test
