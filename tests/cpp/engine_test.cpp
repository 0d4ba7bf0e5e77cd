// The engine under several threads at once. It is here for ThreadSanitizer as much as for its sums.
#include "runtime/engine.h"

#include <gtest/gtest.h>

#include <thread>

#include "backends/cpu/backend.h"
#include "ir/expr.h"
#include "runtime/hardware.h"
#include "support/host.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kLength = 100'000;  // enough for the thread pool

// Adds its second operand to its first.
struct Add : Signature {
  Add() {
    id = 1;
    lowered = true;
    operands = {{ir::DType::I32, {kLength}, {1}, true}, {ir::DType::I32, {kLength}, {1}, false}};
  }
  void lower(std::span<const ir::Place> places, std::span<const ir::Int>, int64_t) const override {
    ir::Builder& builder = ir::Builder::current();
    builder.write(places[0], builder.read(places[0]) + builder.read(places[1]));
  }
  void call(std::span<char* const>, const Operand*, const int64_t*, int) const override { FAIL(); }
};

// Doubles the first element of its operand on a thread of its own, or waits for that thread.
struct Doubling : Signature {
  Doubling(Call which, std::thread& thread) : thread(thread) {
    id = 1 + static_cast<int>(background = which);
    structure = {id};
    operands.assign(2, {ir::DType::Opaque, {}, {}, true});
  }
  void lower(std::span<const ir::Place>, std::span<const ir::Int>, int64_t) const override {
    FAIL();
  }
  void call(std::span<char* const> buffers, const Operand*, const int64_t*, int) const override {
    if (background == Call::Ends) return thread.join();
    thread = std::thread([first = reinterpret_cast<int32_t*>(buffers[0])] { *first *= 2; });
  }
  std::thread& thread;
};

class Tensor {
 public:
  explicit Tensor(int32_t value) {
    Engine::get().initialise(*buffer, [&](char* data) {
      std::fill_n(reinterpret_cast<int32_t*>(data), kLength, value);
    });
  }
  ~Tensor() { Engine::release(buffer); }

  void add(const Tensor& other) const {
    Engine::get().record(std::make_shared<Add>(),
                         std::array{Argument{buffer, 0}, Argument{other.buffer, 0}}, {});
  }
  int32_t at(int64_t index) const {
    Engine::get().acquire(std::array{Access{buffer, false}}, "a read");
    return reinterpret_cast<const int32_t*>(buffer->memory.data())[index];
  }

  Buffer* const buffer = new Buffer(4 * kLength);
};

class EngineTest : public testing::Test {
  void SetUp() override {
    settings().cache_dir.set("");
    host().thread_count = [] { return 2; };
    if (hardware() == nullptr) choose_hardware({cpu::backend()});
  }
  void TearDown() override { Engine::get().sync(true); }
};

TEST_F(EngineTest, ThreadsShareInputsAndOutputs) {
  constexpr int kThreads = 4, kRounds = 60;
  const Tensor one(1), total(0);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      const Tensor own(0);
      for (int round = 1; round <= kRounds; ++round) {
        round % 2 == 0 ? own.add(Tensor(1)) : own.add(one);
        total.add(one);
        if (round % 3 == 0) Engine::get().sync(thread == 0);
        if (round % 7 == thread) {
          EXPECT_EQ(own.at(kLength - 1), round);
        }
        if (round % 29 == thread) Engine::get().empty_cache();
      }
    });
  }
  threads.clear();
  EXPECT_EQ(total.at(0), kThreads * kRounds);
}

TEST_F(EngineTest, ABackgroundCallEndsWhenItsBufferIsNextUsed) {
  for (bool cut : {false, true}) {
    std::thread thread;
    const Tensor x(3), y(1);
    x.add(y);
    Engine::get().record_call(std::make_shared<Doubling>(Signature::Call::Starts, thread),
                              std::make_shared<Doubling>(Signature::Call::Ends, thread),
                              {{x.buffer, 0}});
    if (cut) Engine::get().sync(true);
    EXPECT_EQ(thread.joinable(), cut);
    y.add(x);
    EXPECT_EQ(y.at(0), 9);
    EXPECT_EQ(y.at(1), 5);
  }
}

TEST_F(EngineTest, AMarkWaitsForALaunchThatAnotherThreadMakes) {
  const Tensor x(1);
  x.add(x);
  const auto mark = Engine::get().mark();
  EXPECT_FALSE(Engine::get().is_launched(*mark));
  std::jthread waiter([&] {
    Engine::get().wait_for(*mark);
    EXPECT_TRUE(Engine::get().is_finished(*mark));
  });
  Engine::get().sync(false);
}

}  // namespace
}  // namespace tarry::runtime
