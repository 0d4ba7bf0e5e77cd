// The thread pool, and the division of every kind of step, on more threads than there are cores.
#include <algorithm>
#include <thread>

#include "backends/cpu/exec/waves.h"
#include "ir/library/attention.h"
#include "ir/library/convolution.h"
#include "ir/library/matmul.h"
#include "ir/library/scan.h"
#include "ir/library/sort.h"
#include "program.h"

namespace tarry::test {
namespace {

using namespace ir;

class Threads : public testing::TestWithParam<int> {
  AssumedCores cores_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, Threads, testing::Values(3, 7, 64), testing::PrintToStringParamName());

// The counts are plain, so ThreadSanitizer sees it if two tasks have one thread's number at once.
void count_tasks(int64_t tasks, int threads, const std::function<void()>& inside) {
  std::vector<int> runs(tasks), by_thread(threads);
  cpu::parallel_for(tasks, threads, [&](int64_t task, int thread) {
    ++runs[task], ++by_thread.at(thread);
    inside();
  });
  EXPECT_EQ(std::ranges::count(runs, 1), tasks);
}

TEST_P(Threads, EachTaskRunsOnceWhoeverCalls) {
  std::vector<std::jthread> callers;
  for (int seed = 0; seed < 3; ++seed) {
    callers.emplace_back([seed] {
      Random random(seed);
      for (int i = 0; i < 60; ++i) {
        count_tasks(random.below(200), 1 + random.below(GetParam()), [] {});
        count_tasks(3, 3, [] { count_tasks(20, GetParam(), [] {}); });
      }
    });
  }
}

TEST_P(Threads, AllTakePart) {
  std::atomic<int> inside = 0, met = 0;
  cpu::parallel_for(GetParam(), GetParam(), [&](int64_t, int) {
    ++inside;
    for (int i = 0; i < 10'000 && inside < GetParam(); ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (inside == GetParam()) ++met;
  });
  EXPECT_EQ(met, GetParam());
}

TEST_P(Threads, Matmuls) {
  Program program;
  for (const auto [rows, depth, columns] : std::vector<std::array<int, 3>>{
           {1, 700, 1030}, {3, 20'001, 5}, {70, 2100, 90}, {150, 1601, 130}, {301, 40, 700}}) {
    const Value a = transpose(program.any({1, depth, rows}), 1, 2);
    const Value b = transpose(program.any({1, columns, depth}), 1, 2);
    program.output(matmul(a, b + 1) + program.any({columns}));
  }
  const Value doubles = program.any({1, 1601, 130}, DType::F64);
  program.output(matmul(transpose(doubles, 1, 2), doubles + 1));
  program.output(matmul(program.any({5, 50, 300}), program.any({5, 300, 70})));
  program.compare_with_one_thread(GetParam());
}

TEST_P(Threads, Convolutions) {
  Program program;
  for (const auto [side, stride, groups] :
       std::vector<std::array<int, 3>>{{3, 1, 1}, {1, 2, 1}, {3, 2, 2}, {3, 1, 32}}) {
    ConvAttrs conv{{stride, stride}, {side / 2, side / 2}, {1, 1}};
    conv.groups = groups;
    const Value x = program.any({2, 30, 30, 32}), w = program.any({32, 32 / groups, side, side});
    const Value y = library_op(kConv, {x, w}, conv)[0], grad = program.any(y.shape());
    program.output(y);
    conv.result_size = {30, 30};
    program.output(library_op(kConvInputGrad, {grad, w}, conv)[0]);
    conv.result_size = {side, side};
    program.output(library_op(kConvWeightGrad, {grad, x}, conv)[0]);
  }
  program.compare_with_one_thread(GetParam());
}

TEST_P(Threads, AttentionOfFewHeads) {
  Program program;
  for (const auto [queries, keys, causal] :
       std::vector<std::array<int, 3>>{{1, 3000, 0}, {9, 1500, 0}, {260, 260, 1}, {200, 90, 0}}) {
    const Value none = param(0, DType::F64), key = param(0, DType::I64);
    std::vector<Value> inputs = {program.any({1, 2, queries, 24}),
                                 program.any({1, 1, keys, 24}),
                                 program.any({1, 1, keys, 20}),
                                 expand(program.any({queries, keys}), {1, 2, queries, keys}),
                                 param(1, DType::F64),
                                 none,
                                 key,
                                 key};
    const auto forward = library_op(kAttention, inputs, AttentionAttrs{causal == 1});
    inputs.insert(inputs.end(), {transpose(forward[0], 1, 2), transpose(forward[1], 1, 2),
                                 program.any({1, 2, queries, 20})});
    for (const Value& result : forward) program.output(result);
    for (const Value& result : library_op(kAttentionGrad, inputs, AttentionAttrs{causal == 1}))
      program.output(result);
  }
  program.compare_with_one_thread(GetParam(), 1e-5, {0, std::bit_cast<int64_t>(0.2)});
}

TEST_P(Threads, ReductionsOfShortAxes) {
  for (const Axes& axes : std::vector<Axes>{{0}, {1}, {3}, {0, 2}, {1, 3}, {0, 1, 2, 3}}) {
    Program program;
    // Broadcasts keep the axes from being merged into one loop.
    const Value x = program.any({5, 1, 9, 1}) * program.any({1, 6, 1, 1500}) + 1;
    program.output(sum(x * x, axes));
    program.output(amax(x, axes));
    program.compare_with_one_thread(GetParam());
  }
}

TEST_P(Threads, ScansAndSorts) {
  Program program;
  for (const Shape& shape : std::vector<Shape>{{1, 100'001}, {50, 2003}}) {
    const Value x = program.any(shape);
    program.output(library_op(kScan, {x}, ScanAttrs{Combine::Sum, 1})[0]);
    for (const Value& result : library_op(kStableSort, {x}, SortAttrs{})) program.output(result);
  }
  program.compare_with_one_thread(GetParam());
}

// Each product is small enough to run beside the next, and its temporary dies with it. There are
// many, as the first ones are over before the helpers wake.
TEST_P(Threads, StepsSideBySideKeepTheirOwnMemory) {
  Program program;
  const Value weight = program.any({1, 16, 70});
  for (int i = 0; i < 300; ++i) {
    const Value x = matmul(program.any({1, i % 2 == 0 ? 130 : 100, 16}), weight);
    program.output(cast(x, DType::F64));
  }
  program.compare_with_one_thread(GetParam());
}

struct Idle : cpu::Step {
  int64_t work(const int64_t*) const override { return wanted * cpu::kParallelWork / 2; }
  int64_t scratch_bytes(const int64_t*, int threads) const override { return 64 * threads; }
  void run(const cpu::Context&) const override {}
  std::string describe(const int64_t*) const override { return ""; }
  bool is_kernel() const override { return !writes.empty(); }

  int wanted = 1;
};

TEST(Waves, EndAtAHazardACheckOrTheLastThread) {
  struct Row {
    int wanted;
    std::vector<int> reads, writes;
    int wave_end, scratch;
  };
  const std::vector<Row> rows = {
      {2, {2}, {3}, 2, 0}, {3, {2}, {4}, 2, 128}, {2, {4}, {5}, 3, 0},  // a read after a write
      {2, {2}, {4}, 4, 0},                                              // a write after a read
      {2, {2}, {4}, 5, 0},                                              // a write after a write
      {1, {2}, {}, 6, 0},                                               // a check
      {5, {2}, {6}, 7, 0}, {99, {2}, {7}, 8, 0},  {1, {2}, {8}, 9, 0}, {1, {2}, {9}, 10, 0}};
  cpu::Plan plan;
  plan.storages.resize(10, plan.storages[0]);
  for (const Row& row : rows) {
    auto step = std::make_unique<Idle>();
    step->wanted = row.wanted, step->reads = row.reads, step->writes = row.writes;
    plan.steps.push_back(std::move(step));
  }
  const cpu::Waves waves(plan, cpu::find_independent_steps(plan), nullptr, 8);
  for (size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(waves.places[i].threads, std::min(rows[i].wanted, 8)) << i;
    EXPECT_EQ(waves.places[i].wave_end, rows[i].wave_end) << i;
    EXPECT_EQ(waves.places[i].scratch, rows[i].scratch) << i;
  }
}

}  // namespace
}  // namespace tarry::test
