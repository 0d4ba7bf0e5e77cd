// Prints the nanoseconds that the thread pool takes to fork and join, for each number of threads
// that this machine can run at once.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "backends/cpu/machine/thread_pool.h"
#include "backends/cpu/machine/topology.h"
#include "support/stats.h"

int main() {
  using namespace tarry;
  // Empty tasks would all be taken by the caller before a helper came.
  constexpr int64_t kTask = 3000, kRounds = 20'001;
  const auto task = [](int64_t, int) {
    for (const int64_t end = now() + kTask; now() < end;) {
    }
  };
  int64_t alone = 0;
  for (int threads = 1; threads <= cpu::available_cores(); ++threads) {
    std::vector<int64_t> times(kRounds);
    for (int64_t& time : times) {
      const int64_t start = now();
      cpu::parallel_for(threads, threads, task);
      time = now() - start;
    }
    std::ranges::sort(times);
    if (threads == 1) alone = times[kRounds / 2];
    std::printf("%ld\n", times[kRounds / 2] - alone);
  }
}
