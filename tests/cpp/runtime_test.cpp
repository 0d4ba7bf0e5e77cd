// The runtime under several threads at once. It is here for ThreadSanitizer as much as for its
// sums.
#include <future>
#include <latch>
#include <thread>

#include "ir/expr.h"
#include "ir/library/matmul.h"
#include "runtime/record/async_calls.h"
#include "runtime/record/host_access.h"
#include "runtime/record/record.h"
#include "runtime/record/sync.h"
#include "support.h"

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
  void call(const CallArguments&) const override { FAIL(); }
};

// Doubles the first element of its operand on a thread of its own, or waits for that thread.
struct Doubling : Signature {
  Doubling(Async which, std::thread& thread) : thread(thread) {
    id = 1 + static_cast<int>(async = which);
    structure = {id};
    operands.assign(2, {ir::DType::Opaque, {}, {}, true});
  }
  void lower(std::span<const ir::Place>, std::span<const ir::Int>, int64_t) const override {
    FAIL();
  }
  void call(const CallArguments& call) const override {
    if (async == Async::End) return thread.join();
    thread = std::thread([first = reinterpret_cast<int32_t*>(call.buffers[0])] { *first *= 2; });
  }
  std::thread& thread;
};

class Tensor {
 public:
  explicit Tensor(int32_t value) {
    initialise(*buffer,
               [&](char* data) { std::fill_n(reinterpret_cast<int32_t*>(data), kLength, value); });
  }
  ~Tensor() { release(buffer); }

  void add(const Tensor& other, std::shared_ptr<Add> op = std::make_shared<Add>()) const {
    record({std::move(op), std::array{BufferView{buffer, 0}, BufferView{other.buffer, 0}}});
  }
  int32_t at(int64_t index) const {
    HostAccess access{buffer, false};
    acquire({&access, 1}, "a read");
    return reinterpret_cast<const int32_t*>(access.data)[index];
  }

  Buffer* const buffer = new Buffer(4 * kLength, test::device());
};

// An addition of a structure that is new, which compiles until it is told to stop.
struct SlowToCompile : Add {
  SlowToCompile() {
    static int64_t last_id = 100;
    structure = {id = ++last_id};
  }
  void lower(std::span<const ir::Place> places, std::span<const ir::Int> numbers,
             int64_t first_scalar) const override {
    if (++compiles == 1) started.count_down();
    may_finish.wait();
    Add::lower(places, numbers, first_scalar);
  }

  mutable std::atomic<int> compiles = 0;
  mutable std::latch started{1};
  std::latch may_finish{1};
};

// Multiplies its first operand, as a matrix, by its second. That takes long enough to share the
// device, if that has many cores.
struct Product : Add {
  Product() { structure = {id = 50}; }
  void lower(std::span<const ir::Place> places, std::span<const ir::Int>, int64_t) const override {
    ir::Builder& builder = ir::Builder::current();
    const auto matrix = [&](int i) {
      return cast(reshape(builder.read(places[i]), {1, 400, 250}), ir::DType::F32);
    };
    const ir::Value right = slice(matrix(1), 1, 0, 250);
    builder.write(places[0], reshape(cast(matmul(matrix(0), right), ir::DType::I32), {kLength}));
  }
};

class RuntimeTest : public testing::Test {
  void SetUp() override {
    host().thread_count = [] { return 2; };
  }
  void TearDown() override { sync(true); }
};

TEST_F(RuntimeTest, ThreadsShareInputsAndOutputs) {
  constexpr int kThreads = 4, kRounds = 60;
  const Tensor one(1), total(0);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      const Tensor own(0);
      for (int round = 1; round <= kRounds; ++round) {
        round % 2 == 0 ? own.add(Tensor(1)) : own.add(one);
        total.add(one);
        if (round % 3 == 0) sync(thread == 0);
        if (round % 7 == thread) {
          EXPECT_EQ(own.at(kLength - 1), round);
        }
        if (round % 29 == thread) empty_cache();
      }
    });
  }
  threads.clear();
  EXPECT_EQ(total.at(0), kThreads * kRounds);
}

TEST_F(RuntimeTest, AnAsyncCallEndsWhenItsBufferIsNextUsed) {
  for (bool cut : {false, true}) {
    std::thread thread;
    const Tensor x(3), y(1);
    x.add(y);
    record_async_call(std::make_shared<Doubling>(Signature::Async::Start, thread),
                      std::make_shared<Doubling>(Signature::Async::End, thread), {{x.buffer, 0}});
    if (cut) sync(true);
    EXPECT_EQ(thread.joinable(), cut);
    y.add(x);
    EXPECT_EQ(y.at(0), 9);
    EXPECT_EQ(y.at(1), 5);
  }
}

TEST_F(RuntimeTest, AMarkWaitsForALaunchThatAnotherThreadMakes) {
  const Tensor x(1);
  x.add(x);
  const auto mark = make_mark();
  EXPECT_FALSE(is_launched(*mark));
  std::jthread waiter([&] {
    wait_for(*mark);
    EXPECT_TRUE(is_finished(*mark));
  });
  sync(false);
}

TEST_F(RuntimeTest, AWarmProgramRunsWhileAnotherThreadsCompiles) {
  const Tensor one(1), warm(0), cold(0);
  warm.add(one);
  ASSERT_EQ(warm.at(0), 1);
  const auto slow = std::make_shared<SlowToCompile>();
  cold.add(one, slow);
  sync(false);
  slow->started.wait();
  auto read = std::async(std::launch::async, [&] { return warm.add(one), warm.at(0); });
  EXPECT_EQ(read.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  slow->may_finish.count_down();
  EXPECT_EQ(read.get(), 2);
  EXPECT_EQ(cold.at(0), 1);
}

TEST_F(RuntimeTest, StreamsWaitForTheLaunchesThatShareTheirBuffers) {
  const Tensor one(1), source(5), target(0), reader(0);
  reader.add(one);
  ASSERT_EQ(reader.at(0), 1);
  const auto slow = std::make_shared<SlowToCompile>();
  target.add(source, slow);
  sync(false);
  slow->started.wait();
  // Each thread lives on until all have launched, so that each has a stream of its own.
  std::latch launched(4);
  const auto launch_elsewhere = [&](const Tensor& to, const Tensor& from) {
    std::promise<void> done;
    std::jthread thread([&] {
      to.add(from);
      sync(false);
      done.set_value();
      launched.arrive_and_wait();
    });
    done.get_future().wait();
    return thread;
  };
  const Tensor unrelated(0);
  const std::array threads = {launch_elsewhere(unrelated, source),  // a second reader
                              launch_elsewhere(source, one),        // a write after both reads
                              launch_elsewhere(reader, target)};    // a read after a write
  EXPECT_EQ(unrelated.at(0), 5);
  launched.count_down();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // time to go wrong
  slow->may_finish.count_down();
  EXPECT_EQ(target.at(0), 5);
  EXPECT_EQ(source.at(0), 6);
  EXPECT_EQ(reader.at(0), 6);
}

TEST_F(RuntimeTest, NarrowProgramsOfManyThreadsShareAWeight) {
  const test::AssumedCores cores(16);
  const Tensor weight(2);
  std::vector<std::jthread> threads;
  for (int thread = 1; thread <= 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < 4; ++round) {
        const Tensor x(thread);
        x.add(weight, std::make_shared<Product>());
        EXPECT_EQ(x.at(kLength - 1), 500 * thread);
        if (round == thread) empty_cache();
      }
    });
  }
}

TEST_F(RuntimeTest, AnotherStreamGetsTheDeviceWhileANarrowProgramRuns) {
  const test::AssumedCores cores(16);
  const Tensor one(1), x(1), y(0);
  x.add(one, std::make_shared<Product>());
  ASSERT_EQ(x.at(0), 250);
  const auto slow = std::make_shared<SlowToCompile>();
  std::latch has_stream(1), blocked(1), launched(1);
  const std::jthread other([&] {
    y.add(one);
    sync(true);
    has_stream.count_down();
    launched.wait();
    y.add(one, slow);
    sync(false);
  });
  has_stream.wait();
  // A program takes this lock as it starts, so it cannot end while another thread holds it.
  auto has_overlapped = std::async(std::launch::async, [&] {
    const std::lock_guard lock(mutex_of(Rank::PackedWeights));
    blocked.count_down();
    for (int i = 0; i < 20'000 && slow->compiles == 0; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return slow->compiles > 0;
  });
  blocked.wait();
  x.add(one, std::make_shared<Product>());
  sync(false);
  launched.count_down();
  EXPECT_TRUE(has_overlapped.get());
  slow->may_finish.count_down();
  EXPECT_EQ(x.at(0), 250 * 250);
  EXPECT_EQ(y.at(0), 2);
}

TEST_F(RuntimeTest, ThreadsThatNeedOneProgramCompileItOnce) {
  const Tensor one(1), x(0), y(1);
  const auto slow = std::make_shared<SlowToCompile>();
  x.add(one, slow);
  sync(false);
  slow->started.wait();
  auto read = std::async(std::launch::async, [&] { return y.add(one, slow), y.at(0); });
  EXPECT_EQ(read.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  slow->may_finish.count_down();
  EXPECT_EQ(read.get(), 2);
  EXPECT_EQ(slow->compiles, 1);
}

}  // namespace
}  // namespace tarry::runtime
