#include "support/small_vector.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace tarry {
namespace {

TEST(SmallVector, ActsAsAVectorOnBothSidesOfItsInlineCapacity) {
  std::mt19937 random(1);
  SmallVector<int, 4> small;
  std::vector<int> plain;
  for (int step = 0; step < 5000; ++step) {
    const size_t place = random() % (plain.size() + 1), count = random() % 4;
    const auto change = [&, kind = random() % 7](auto& v) {
      auto copy = v;
      if (kind == 0) v.push_back(step);
      if (kind == 1) v.insert(v.begin() + place, count, step);
      if (kind == 2) v.insert(v.begin() + place, copy.begin(), copy.begin() + place);
      if (kind == 3) v.erase(v.begin() + place / 2, v.begin() + place);
      if (kind == 4) v.resize(2 * count, step);
      if (kind == 5) v = std::move(copy);
      if (kind == 6 && !v.empty()) v.insert(v.begin(), v.back());
    };
    change(small);
    change(plain);
    ASSERT_EQ(std::vector(small.begin(), small.end()), plain) << "after step " << step;
  }
}

}  // namespace
}  // namespace tarry
