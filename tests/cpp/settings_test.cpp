#include "support/settings.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace tarry::runtime {
namespace {

TEST(Settings, EachAcceptsItsDefaultAndIsDescribed) {
  Settings table;
  for (Setting* setting : table.all()) {
    const int64_t number = setting->number();
    setting->set(setting->initial);
    EXPECT_EQ(setting->number(), number) << setting->name;
    EXPECT_TRUE(setting->description.ends_with('.')) << setting->name;
  }
}

TEST(Settings, AnIntegerIsWholeAndWithinItsRange) {
  Setting setting("depth", 4, 1, 8, "");
  for (const char* bad : {"0", "9", "", " 3", "3 ", "3.0", "0x3", "99999999999999999999"}) {
    EXPECT_THROW(setting.set(bad), std::invalid_argument) << bad;
    EXPECT_EQ(setting.number(), 4);
  }
  for (int good : {1, 8}) {
    setting.set(std::to_string(good));
    EXPECT_EQ(setting.number(), good);
  }
}

TEST(Settings, AChoiceIsNumberedByItsPosition) {
  Setting setting("colour", std::vector<std::string>{"red", "green"}, "");
  setting.set("green");
  EXPECT_THROW(setting.set("grey"), std::invalid_argument);
  EXPECT_EQ(setting.number(), 1);
  EXPECT_EQ(setting.range(), "one of red, green");
}

TEST(Settings, AnEmptyVariableCountsOnlyAsAPath) {
  setenv("TARRY_CACHE_DIR", "", 1);
  setenv("TARRY_MAX_PENDING_OPS", "", 1);
  setenv("TARRY_MEMORY_LIMIT", "77", 1);
  Settings table;
  table.cache_dir.set("somewhere");
  table.read_environment();
  EXPECT_EQ(table.cache_dir.text(), "");
  EXPECT_EQ(table.max_pending_ops.text(), table.max_pending_ops.initial);
  EXPECT_EQ(table.memory_limit.number(), 77);
}

}  // namespace
}  // namespace tarry::runtime
