#include "support/locks.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

namespace tarry::runtime {
namespace {

TEST(Locks, AForkWaitsForEachOfThem) {
  for (int rank = 0; rank < static_cast<int>(Rank::Count); ++rank) {
    std::mutex& mutex = mutex_of(static_cast<Rank>(rank));
    std::latch held(1);
    bool finished = false;
    const std::jthread holder([&] {
      const std::lock_guard lock(mutex);
      held.count_down();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      finished = true;
    });
    held.wait();
    const pid_t child = fork();
    if (child == 0) _exit(mutex.try_lock() && finished ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << "rank " << rank;
  }
}

}  // namespace
}  // namespace tarry::runtime
