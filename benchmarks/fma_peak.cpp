// Prints the GFLOP/s that the given number of threads reach on independent chains of the widest
// fused multiply-add, held in registers: the limit for any float32 matmul on this machine.

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

// There are enough chains to cover the instruction's latency on every pipe.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 12;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kChains = 24;
#else
constexpr int kLanes = 4, kChains = 12;
#endif
constexpr long kRounds = 40'000'000;
constexpr int kAttempts = 10;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// Moves this thread to the CPU at that position among those that it may use.
void pin(int position) {
  cpu_set_t allowed, one;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  CPU_ZERO(&one);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && position-- == 0) CPU_SET(cpu, &one);
  }
  sched_setaffinity(0, sizeof one, &one);
}

void run_chains() {
  volatile float opaque = 0.5f;  // keeps the compiler from folding or dropping the loop
  const Vector factor = Vector{} + opaque;
  Vector chains[kChains];
  for (Vector& chain : chains) chain = Vector{} + opaque;
  for (long round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
  for (const Vector& chain : chains) {
    for (int lane = 0; lane < kLanes; ++lane) opaque = chain[lane];
  }
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : 1;
  double best = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> team;
    for (int i = 0; i < threads; ++i) {
      team.emplace_back([=] {
        // A virtual machine may leave the threads on one CPU, and pinning may put them on one core.
        if (attempt % 2 == 0) pin(i);
        run_chains();
      });
    }
    for (std::thread& thread : team) thread.join();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kLanes * kChains * kRounds * threads / elapsed.count());
  }
  std::printf("%.1f\n", best);
}
