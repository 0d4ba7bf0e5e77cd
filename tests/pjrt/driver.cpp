// Runs emitted programs on any PJRT plugin, and compares the results with the IR's interpreter.
//
//     pjrt-driver [GoogleTest's flags] LIBRARY [TYPE:NAME=VALUE...]
//
// --gtest_shuffle --gtest_repeat=N draws other programs each time.
#include <cmath>
#include <iostream>

#include "backends/pjrt/device.h"
#include "backends/pjrt/options.h"
#include "ir/expr.h"
#include "random_graph.h"

namespace tarry::test {
namespace {

using namespace ir;

uint64_t first_seed() {
  return GTEST_FLAG_GET(shuffle) ? 1000 * testing::UnitTest::GetInstance()->random_seed() : 0;
}

void compare(Graph graph, const Buffers& buffers, const std::vector<DType>& dtypes,
             const Words& scalars = {}) {
  const Buffers want = interpreted(graph, buffers, scalars);
  const Buffers got = run(*compile(graph), {}, buffers, scalars);
  for (size_t i = 0; i < want.size(); ++i) {
    ASSERT_TRUE(same(dtypes[i], got[i], want[i])) << " in buffer " << i << " of\n"
                                                  << to_string(graph);
  }
}

TEST(Plugin, RandomGraphs) {
  for (uint64_t seed = first_seed(); seed < first_seed() + 30 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const RandomGraph program(2 * seed,
                              {2 + random.below(4), 2 + random.below(7), 2 + random.below(16)});
    compare(program.graph, program.buffers, program.dtypes, program.scalars);
  }
}

// A compiler works these out itself, with other code than it generates.
TEST(Plugin, Constants) {
  using enum Op;
  const std::vector<DType> all = {DType::Bool, DType::U8,   DType::I8,  DType::I64,
                                  DType::F16,  DType::BF16, DType::F32, DType::F64};
  for (DType dtype : all) {
    Builder builder;
    Buffers buffers;
    std::vector<DType> dtypes;
    const auto output = [&](const Value& x) {
      const NodeId buffer = builder.declare_buffer(std::ssize(buffers), size_of(x.dtype));
      builder.write({buffer, x.dtype, {}}, x);
      builder.keep(buffer);
      buffers.emplace_back(size_of(x.dtype));
      dtypes.push_back(x.dtype);
    };
    std::vector ops = {Add, Mul, Min, Max, Eq, Ne, Lt, Le};
    if (dtype != DType::Bool) ops.insert(ops.end(), {Sub, Div, Rem});
    if (!is_float(dtype)) ops.insert(ops.end(), {And, Or, Xor});
    if (is_integer(dtype)) ops.insert(ops.end(), {Shl, Shr});
    const double odd = is_float(dtype) ? NAN : 1;
    for (const auto& [a, b] : {std::pair{0.0, -1.0}, {-7.5, 2.0}, {odd, 0.0}, {3.0, odd}}) {
      const Value x = constant(a, dtype), y = constant(b, dtype);
      for (Op op : ops) output(elementwise(op, {x, y}));
      for (DType other : std::isnan(a) ? std::vector{DType::Bool} : all) output(cast(x, other));
    }
    SCOPED_TRACE(name_of(dtype));
    compare(builder.finish(), buffers, dtypes);
  }
}

// Strides are arbitrary, so windows overlap themselves, interleave, and straddle rows.
TEST(Plugin, AnyWindowInAnyDtype) {
  constexpr int kBytes = 2000;
  Random random(first_seed());
  for (int i = 0; i < 40 && !HasFailure(); ++i) {
    const auto any_dtype = [&] { return random.pick({DType::U8, DType::I16, DType::I32}); };
    const Shape shape = {1 + random.below(4), 1 + random.below(4), 1 + random.below(5)};
    const Shape read = {random.below(41), random.below(13), random.below(4)};
    const Int step = 1 + random.below(3), row = shape[2] * step + random.below(3);
    const Shape written = {shape[1] * row + random.below(3), row, step};
    const Axes order = random.order(3);
    Builder builder;
    const Buffers buffers = {whole_numbers(DType::U8, kBytes + i % 4, random)};
    const NodeId buffer = builder.declare_buffer(0, std::ssize(buffers[0]));
    const Value x = builder.read({buffer, any_dtype(), make_window(shape, read, random.below(50))});
    const Place place{buffer, any_dtype(), make_window(shape, written, random.below(50))};
    builder.write(permute(place, order), permute(x + 1, order));
    builder.keep(buffer);
    compare(builder.finish(), buffers, {DType::U8});
  }
}

}  // namespace
}  // namespace tarry::test

int main(int count, char** words) {
  testing::InitGoogleTest(&count, words);
  try {
    if (count < 2) throw std::invalid_argument("usage: pjrt-driver LIBRARY [TYPE:NAME=VALUE...]");
    const auto options = tarry::pjrt::from_words({words + 2, words + count});
    const tarry::pjrt::Connection connection = tarry::pjrt::connect(words[1], options);
    tarry::runtime::choose_devices(connection.devices);
    std::cout << "Running on " << connection.device_kind << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
  return RUN_ALL_TESTS();
}
