// Runs graphs on plain bytes, by the interpreter or by a back end.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "ir/interpret.h"
#include "runtime/exec/device.h"
#include "support/settings.h"

namespace tarry::test {

using Buffers = std::vector<ir::Bytes>;

constexpr int kThreads = 2;

// While it lives, the back end starts this many threads, however few cores the machine has.
class AssumedCores {
 public:
  explicit AssumedCores(int cores) { settings().cores.set(std::to_string(cores)); }
  ~AssumedCores() { settings().cores.set("0"); }
  AssumedCores(const AssumedCores&) = delete;
  AssumedCores& operator=(const AssumedCores&) = delete;
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  int below(size_t bound) { return static_cast<int>(engine_() % bound); }
  bool one_in(int n) { return below(n) == 0; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  ir::Axes order(int rank);

 private:
  std::mt19937_64 engine_;
};

ir::Bytes to_bytes(ir::DType dtype, const std::vector<double>& values);
std::vector<double> to_values(ir::DType dtype, const ir::Bytes& bytes);
// Small ones, whose sums are exact in any order.
ir::Bytes whole_numbers(ir::DType dtype, int64_t count, Random& random);

Buffers interpreted(const ir::Graph& graph, Buffers buffers, const Words& scalars = {});
// The first of the chosen devices. If none has been chosen, it chooses the CPU.
runtime::Device& device();
runtime::BufferRef upload(const ir::Bytes& bytes);
ir::Bytes download(runtime::Buffer& buffer);
std::unique_ptr<runtime::Executable> compile(ir::Graph& graph);
Buffers run(const runtime::Executable& executable, const Words& replayed, Buffers buffers,
            const Words& scalars = {}, int threads = kThreads);
// NaN equals NaN. `tolerance` is relative, and absolute for values below 1.
testing::AssertionResult same(ir::DType dtype, const ir::Bytes& got, const ir::Bytes& want,
                              double tolerance = 0);

}  // namespace tarry::test
