// Each stage of the compiler against the interpreter, on random graphs.
// --gtest_random_seed=N, with --gtest_shuffle, draws other graphs.
#include <algorithm>

#include "random_graph.h"

namespace tarry::test {
namespace {

constexpr int kGraphs = 150;

uint64_t seed_of(int graph) {
  const int run = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  return 2 * (int64_t{run} * kGraphs + graph);
}

ir::Shape as_shape(const Words& sizes) { return {sizes.begin(), sizes.end()}; }

// Equal sizes are common, and a size of 2 has parts of size 1.
Words draw_sizes(Random& random) {
  return {random.pick({2, 3, 4, 6}), random.pick({2, 4, 5, 6, 9}), random.pick({2, 4, 6, 17, 35})};
}

testing::AssertionResult agree(const RandomGraph& program, const Buffers& got) {
  const Buffers want = interpreted(program.graph, program.buffers, program.scalars);
  for (size_t i = 0; i < want.size(); ++i) {
    if (auto result = same(program.dtypes[i], got[i], want[i]); !result) {
      return result << " in buffer " << i << " of\n" << ir::to_string(program.graph);
    }
  }
  return testing::AssertionSuccess();
}

int updates(const ir::Graph& graph) {
  return std::ranges::count(graph.nodes, ir::Op::Update, &ir::Node::op);
}

TEST(Stages, ForwardingWritesChangesNothing) {
  int saved = 0;
  for (int i = 0; i < kGraphs; ++i) {
    Random random(seed_of(i));
    const ir::Shape sizes = as_shape(draw_sizes(random));
    const RandomGraph forwarded(seed_of(i), sizes),
        stored(seed_of(i), sizes, RandomGraph::Writes::Stored);
    ASSERT_TRUE(agree(forwarded, interpreted(stored.graph, stored.buffers, stored.scalars)))
        << "seed " << seed_of(i);
    saved += updates(stored.graph) - updates(forwarded.graph);
  }
  EXPECT_GT(saved, kGraphs / 4);
}

TEST(Stages, RemovingDeadNodesChangesNothing) {
  int removed = 0;
  for (int i = 0; i < kGraphs; ++i) {
    Random random(seed_of(i));
    const RandomGraph program(seed_of(i), as_shape(draw_sizes(random)));
    ASSERT_TRUE(
        agree(program, interpreted(program.with_dead_nodes, program.buffers, program.scalars)))
        << "seed " << seed_of(i);
    removed += program.with_dead_nodes.size() - program.graph.size();
  }
  EXPECT_GT(removed, kGraphs);
}

// Compiles at the first sizes, and runs at all of those that pass the guards. Counts the latter.
int check_back_end(uint64_t seed, const std::vector<Words>& all_sizes) {
  ir::Tape tape;
  ir::Graph graph;
  std::unique_ptr<runtime::Executable> executable;
  {
    const ir::Tape::Recording recording(tape);
    ir::Shape sizes;
    for (int64_t size : all_sizes[0]) sizes.push_back(tape.input(sizes.size(), size));
    graph = RandomGraph(seed, sizes).graph;
    executable = compile(graph);
  }
  int runs = 0;
  for (const Words& sizes : all_sizes) {
    Words replayed;
    if (!tape.replay(sizes, replayed)) continue;
    const RandomGraph program(seed, as_shape(sizes));
    EXPECT_TRUE(agree(program, run(*executable, replayed, program.buffers, program.scalars)))
        << "seed " << seed << ", compiled at " << testing::PrintToString(all_sizes[0])
        << " and run at " << testing::PrintToString(sizes);
    ++runs;
  }
  return runs;
}

TEST(Stages, GeneratedCodeIsRightAtEverySizeThatItsGuardsAdmit) {
  int rebound = 0;
  for (int i = 0; i < kGraphs && !HasFailure(); ++i) {
    Random random(seed_of(i));
    std::vector<Words> sizes = {
        i % 2 == 0 ? draw_sizes(random) : Words{5, 7, 11}, {5, 7, 13}, {7, 11, 19}};
    for (int more = 0; more < 6; ++more) sizes.push_back(draw_sizes(random));
    const int runs = check_back_end(seed_of(i), sizes);
    ASSERT_GE(runs, 1);
    rebound += runs - 1;
  }
  EXPECT_GT(rebound, kGraphs / 4);
}

TEST(Stages, GeneratedCodeIsRightWhenThreadsShareTheWork) {
  for (int i = 0; i < kGraphs / 25; ++i) {
    EXPECT_EQ(check_back_end(seed_of(i), {i % 2 == 0 ? Words{67, 9, 131} : Words{5, 6, 2777}}), 1);
  }
}

}  // namespace
}  // namespace tarry::test
