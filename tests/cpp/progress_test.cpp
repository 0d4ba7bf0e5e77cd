#include "diagnostics/progress.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <cstdlib>

namespace tarry::test {
namespace {

using namespace std::chrono_literals;
using diagnostics::Progress;

std::string read_until(int descriptor, std::string_view end) {
  std::string text;
  pollfd readable{descriptor, POLLIN, 0};
  // The limit only turns a hang into a failure.
  for (char c = 0; !text.ends_with(end) && poll(&readable, 1, 60'000) == 1; text += c) {
    if (read(descriptor, &c, 1) != 1) break;
  }
  return text;
}

// What has been written so far.
std::string drain(int from, int to) {
  EXPECT_EQ(write(to, "$", 1), 1);
  return read_until(from, "$");
}

TEST(Progress, ATerminalShowsALongCompileAndThenForgetsIt) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  ASSERT_EQ(unlockpt(screen), 0);
  const int terminal = open(ptsname(screen), O_WRONLY | O_NOCTTY);
  {
    const Progress quick(7, terminal, 1h);
  }
  EXPECT_EQ(drain(screen, terminal), "$");
  {
    const Progress slow(7, terminal, 0ms);
    EXPECT_TRUE(read_until(screen, " s").starts_with("\r\033[Ktarry: compiling 7 ops: 0 kernels"));
  }
  EXPECT_TRUE(drain(screen, terminal).ends_with("\r\033[K$"));
  close(terminal);
  close(screen);
}

}  // namespace
}  // namespace tarry::test
