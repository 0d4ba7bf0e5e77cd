// The sort's reference on cases worked out by hand, and the back end's sort against it.
#include "ir/library/sort.h"

#include "backends/cpu/sort/introsort.h"
#include "program.h"

namespace tarry::test {
namespace {

using namespace ir;

TEST(Sort, TheReferenceIsStableAndTakesNaNAsGreatest) {
  const auto indices = [](bool descending) {
    Program program;
    const Value x = program.input({7}, {2, NAN, 0, -0.0, INFINITY, 2, -1});
    return program.evaluate(sort(kStableSort, x, 0, descending)[1]);
  };
  EXPECT_EQ(indices(false), Values({6, 2, 3, 0, 5, 4, 1}));
  EXPECT_EQ(indices(true), Values({1, 4, 0, 5, 2, 3, 6}));
}

// Half of the elements are ties or extremes, and the others differ in all of their bytes.
void compare_sorts(DType dtype, const Shape& shape, int axis, bool descending) {
  SCOPED_TRACE(testing::Message() << name_of(dtype) << shape << " " << axis << " " << descending);
  Random random(axis);
  Values values(numel_hint(shape));
  for (double& value : values) {
    const double any = (random.below(1 << 30) - 0x1p29) * std::ldexp(1.1, random.below(60) - 30);
    value = random.one_in(2) ? any
            : is_float(dtype)
                ? random.pick<double>({0, -0.0, 1, -1, NAN, -NAN, INFINITY, -INFINITY})
                : random.pick<double>({0, 1, -1, 1.0 * lowest(dtype)});
  }
  Program program;
  for (const Value& result :
       sort(kStableSort, program.input(shape, values, dtype), axis, descending))
    program.output(result);
  program.compare(0);
}

TEST(Sort, ShortAndLongRowsOfEveryDtype) {
  using enum DType;
  for (DType dtype : {Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64}) {
    for (int axis : {0, 1}) {
      for (bool descending : {false, true}) compare_sorts(dtype, {5, 130}, axis, descending);
    }
  }
}

// Decides the keys only as `std::sort` compares them, so that each pivot is among the least and the
// sort runs out of levels (McIlroy, 1999).
std::vector<uint32_t> keys_against_quicksort(uint32_t count) {
  std::vector<uint32_t> keys(count, count), order(count);
  std::iota(order.begin(), order.end(), 0);
  uint32_t decided = 0, candidate = 0;
  std::sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
    if (keys[a] == count && keys[b] == count) keys[a == candidate ? a : b] = decided++;
    if (keys[a] == count || keys[b] == count) candidate = keys[a] == count ? a : b;
    return keys[a] < keys[b];
  });
  return keys;
}

TEST(Sort, TiesAreLeftAsTheStandardSortLeavesThem) {
  Random random(0);
  for (int round = 0; round < 300; ++round) {
    std::vector<uint32_t> keys = keys_against_quicksort(1 + random.below(700));
    const int distinct = random.pick({0, 0, 1, 2, 9, 200});
    std::vector<cpu::SortItem<uint32_t>> ours;
    for (uint32_t i = 0; i < keys.size(); ++i)
      ours.push_back(
          {distinct == 0 ? keys[i] - keys[i] / 100 % 2 * (keys[i] % 2) : random.below(distinct),
           i});
    auto theirs = ours;
    cpu::introsort(ours.data(), std::ssize(ours));
    std::sort(theirs.begin(), theirs.end());
    ASSERT_TRUE(
        std::ranges::equal(ours, theirs, [](auto a, auto b) { return a.index == b.index; }));
  }
}

TEST(Sort, ThreadsShareTheRows) { compare_sorts(DType::F32, {3, 45, 70}, 2, true); }

TEST(Sort, ThreadsShareALongRow) { compare_sorts(DType::I64, {33'001}, 0, false); }

}  // namespace
}  // namespace tarry::test
