// The verifier, the printer and the removal of dead nodes.
#include <gtest/gtest.h>

#include "ir/expr.h"

namespace tarry::ir {
namespace {

// x[2:6] = -x[0:4] + 1.5, beside a value that nothing needs.
Graph shifted_write() {
  Builder builder;
  const Place x{builder.declare_buffer(0, 24), DType::F32, row_major({6})};
  const Value part = builder.read(slice(x, 0, 0, 4));
  exp(part);
  builder.write(slice(x, 0, 2, 4), -part + 1.5);
  builder.keep(x.node);
  return builder.finish();
}

std::string verifier_error(void (*corrupt)(Graph&)) {
  Graph graph = shifted_write();
  corrupt(graph);
  try {
    verify(graph);
  } catch (const InternalError& error) {
    const std::string message = error.what();
    return message.substr(message.find("node "));
  }
  return "none";
}

TEST(Graph, Prints) {
  EXPECT_EQ(to_string(shifted_write()),
            "%0: opaque[24] = buffer 0\n"
            "%1: f32[4] = neg %0[4]:[1]\n"
            "%2: f32[] = const 1.5\n"
            "%3: f32[4] = add %1[4]:[1] %2[4]:[0]\n"
            "%4: opaque[4] = update %0[4]:[1]+2 %3[4]:[1]\n"
            "outputs %4\n");
}

TEST(Graph, ACheckOutlivesItsReaders) {
  Builder builder;
  const Value x = builder.read({builder.declare_buffer(0, 24), DType::I64, row_major({3})});
  checked(x, x < 0, {CheckInfo::Error::Index, "{}"});
  EXPECT_EQ(builder.finish().nodes.back().op, Op::Check);
}

TEST(Graph, DecliningGivesAReason) {
  Builder builder;
  try {
    gather(full({0}, constant(0, DType::F32)), {iota({3}, 0)});
    ADD_FAILURE() << "it did not decline";
  } catch (const Declined& declined) {
    EXPECT_EQ(declined.argument, -1);
    EXPECT_STREQ(declined.what(), "the op reads at indices from an empty tensor");
  }
}

TEST(Verifier, NamesTheNodeAndTheRule) {
  EXPECT_EQ(verifier_error([](Graph&) {}), "none");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes[1].inputs[0].node = 3; }),
            "node 1 (neg): an input does not come before it");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes.push_back(g[1]); }),
            "node 5 (neg): it reads a version that has been overwritten");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes[3].inputs[0].window.offset = 1; }),
            "node 3 (add): a window reaches past its value");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes[3].inputs[0].window.strides = {-1}; }),
            "node 3 (add): a stride is negative");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes[3].inputs[0].dtype = DType::I32; }),
            "node 3 (add): an edge changes the dtype of a value");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes[3].inputs[0].window.sizes = {3}; }),
            "node 3 (add): shapes differ");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes[1].inputs[0].window.sizes = {0}; }),
            "node 1 (neg): an input has no elements");
  EXPECT_EQ(verifier_error([](Graph& g) { g.nodes[2].attributes = ParamAttrs{0}; }),
            "node 2 (const): its attributes are not of its op's type");
  EXPECT_EQ(verifier_error([](Graph& g) {
              g.nodes[4].inputs[0] = unsqueeze(g[4].inputs[0], 0);
              g.nodes[4].inputs.push_back(g[4].inputs[1]);
            }),
            "node 4 (update): an index is not i32 or i64");
}

}  // namespace
}  // namespace tarry::ir
