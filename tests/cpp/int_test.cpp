#include "ir/int.h"

#include <functional>

#include "support.h"

namespace tarry::test {
namespace {

using ir::Int;
using ir::Tape;

// The tape of `function` on two numbers, and what it gives for others.
class Recorded {
 public:
  Recorded(int64_t a, int64_t b, const std::function<Int(Int, Int)>& function) {
    const Tape::Recording recording(tape_);
    const Int first = tape_.input(0, a);
    result_ = function(first, tape_.input(1, b));
  }

  std::optional<int64_t> operator()(int64_t a, int64_t b) const {
    Words values;
    if (!tape_.replay(Words{a, b}, values)) return std::nullopt;
    return result_.in(values);
  }

  size_t length() const { return tape_.size(); }

 private:
  Tape tape_;
  Int result_;
};

TEST(Int, ArithmeticLeavesNoGuard) {
  const Recorded f(7, 7, [](Int a, Int b) { return max(a * b - 1, a) / 2 + min(a, b) % 3; });
  EXPECT_EQ(f(7, 7), 25);
  EXPECT_EQ(f(10, 5), 26);
  EXPECT_EQ(f(0, 0), 0);
}

TEST(Int, AComparisonGuardsItsAnswer) {
  const auto choose = [](Int a, Int b) { return a == b ? a : a < b ? b * 2 : Int(-1); };
  const Recorded equal(3, 3, choose), less(3, 4, choose);
  EXPECT_EQ(equal(9, 9), 9);
  EXPECT_EQ(equal(3, 4), std::nullopt);
  EXPECT_EQ(less(1, 50), 100);
  EXPECT_EQ(less(4, 4), std::nullopt);
  EXPECT_EQ(less(5, 4), std::nullopt);
}

TEST(Int, FixedGuardsAndAHintDoesNot) {
  const Recorded f(3, 4, [](Int a, Int b) { return a.fixed() + b.hint(); });
  EXPECT_EQ(f(3, 99), 7);
  EXPECT_EQ(f(2, 4), std::nullopt);
}

TEST(Int, RepeatedQuestionsAddNothing) {
  const auto asking = [](int times) {
    return Recorded(3, 4, [=](Int a, Int b) {
      for (int i = 0; i < times; ++i) EXPECT_TRUE(a * b == b * a && a + 1 == b && a < b);
      return a;
    });
  };
  EXPECT_EQ(asking(100).length(), asking(1).length());
}

TEST(Int, ReplaySurvivesAnyInput) {
  const Recorded f(6, 3, [](Int a, Int b) { return a / b + a % b; });
  EXPECT_TRUE(f(6, 0).has_value());
  EXPECT_TRUE(f(INT64_MIN, -1).has_value());
}

Int random_computation(uint64_t seed, Int a, Int b) {
  Random random(seed);
  std::vector<Int> known = {a, b, 0, 1, 2};
  Int digest = 0;
  for (int i = 0; i < 12; ++i) {
    const Int x = known[random.below(known.size())], y = known[random.below(known.size())];
    const int op = random.below(9);
    const Int choices[] = {x + y, x - y, x * y, x / y, x % y, min(x, y), max(x, y)};
    known.push_back(op < 7 ? choices[op] : (op == 7 ? x == y : x < y) ? x + 1 : y);
    digest = digest * 31 + known.back();
  }
  return digest;
}

TEST(Int, AReplayThatPassesGivesWhatARerunWould) {
  int passed = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    const Recorded f(seed % 4, seed / 4 % 4,
                     [&](Int a, Int b) { return random_computation(seed, a, b); });
    for (int i = 0; i < 25; ++i) {
      const auto replayed = f(i % 5, i / 5);
      if (!replayed) continue;
      ASSERT_EQ(*replayed, random_computation(seed, i % 5, i / 5).hint()) << "seed " << seed;
      ++passed;
    }
  }
  EXPECT_GT(passed, 4000);
}

}  // namespace
}  // namespace tarry::test
