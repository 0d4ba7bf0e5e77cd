// The interpreter on cases worked out by hand, and each primitive's kernel against it.
#include <cmath>

#include "ir/expr.h"
#include "support.h"

namespace tarry::test {
namespace {

using namespace ir;
using Values = std::vector<double>;

class Program {
 public:
  Value input(const Shape& shape, const Values& values, DType dtype = DType::F32) {
    const Place place = declare(shape, dtype);
    buffers_.back() = to_bytes(dtype, values);
    builder_.settle(place.node);
    return builder_.read(place);
  }

  Value any(const Shape& shape) {
    Values values(numel(shape).hint());
    for (double& value : values) value = (random_.below(17) - 8) / 8.0;
    return input(shape, values);
  }

  void output(const Value& x) {
    const Place place = declare(x.shape(), x.dtype);
    builder_.write(place, x);
    builder_.keep(place.node);
  }

  Values evaluate(const Value& x) {
    output(x);
    return to_values(x.dtype, interpreted(builder_.finish(), buffers_).back());
  }

  size_t failed_checks() { return interpret(builder_.finish(), buffers_, {}).size(); }

  void compare(double tolerance, const runtime::Words& scalars = {}) {
    Graph graph = builder_.finish();
    const Buffers want = interpreted(graph, buffers_, scalars);
    const Buffers got = run(*compile(graph), {}, buffers_, scalars);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_TRUE(same(dtypes_[i], got[i], want[i], tolerance)) << "buffer " << i;
    }
  }

 private:
  Place declare(const Shape& shape, DType dtype) {
    const Int bytes = numel(shape) * size_of(dtype);
    dtypes_.push_back(dtype);
    buffers_.emplace_back(bytes.hint());
    return {builder_.declare_buffer(std::ssize(buffers_) - 1, bytes), dtype, row_major(shape)};
  }

  Builder builder_;
  Buffers buffers_;
  std::vector<DType> dtypes_;
  Random random_{0};
};

Values of_matrix(Value (*function)(const Value&)) {
  Program program;
  return program.evaluate(function(program.input({2, 3}, {1, 2, 3, 4, 5, 6})));
}

TEST(Interpreter, KnownAnswers) {
  EXPECT_EQ(of_matrix([](const Value& x) { return transpose(x, 0, 1) * 2; }),
            Values({2, 8, 4, 10, 6, 12}));
  EXPECT_EQ(of_matrix([](const Value& x) { return sum(x, {0}); }), Values({5, 7, 9}));
  EXPECT_EQ(of_matrix([](const Value& x) { return scan(Combine::Product, x, 1); }),
            Values({1, 2, 6, 4, 20, 120}));
  EXPECT_EQ(of_matrix([](const Value& x) { return cast(x * 50, DType::I8); }),
            Values({50, 100, -106, -56, -6, 44}));
  EXPECT_EQ(of_matrix([](const Value& x) { return gather(x, {iota({3}, 0, 0, 4)}); }),
            Values({1, 5, 6}));
  EXPECT_EQ(of_matrix([](const Value& x) {
              return matmul(unsqueeze(x, 0), unsqueeze(transpose(x, 0, 1), 0));
            }),
            Values({14, 32, 32, 77}));
}

TEST(Interpreter, ReportsTheChecksThatFail) {
  Program program;
  const Value x = program.input({3}, {1, 5, 2}, DType::I64);
  for (int bound : {4, 9}) checked(x, x > bound, {CheckInfo::Error::Index, "{}"});
  EXPECT_EQ(program.failed_checks(), 1);
}

void compare_on_pairs(DType dtype, const Values& values, std::initializer_list<Op> unary,
                      std::initializer_list<Op> binary, double tolerance) {
  SCOPED_TRACE(name_of(dtype));
  Program program;
  const Value x = program.input({std::ssize(values)}, values, dtype), y = unsqueeze(x, 1);
  for (Op op : unary) program.output(elementwise(op, {x}));
  for (Op op : binary) program.output(elementwise(op, {x, y}));
  program.output(fma(x, y, x));
  program.compare(tolerance);
}

TEST(Primitives, Integers) {
  using enum Op;
  for (DType dtype : {DType::U8, DType::I8, DType::I16, DType::I32, DType::I64}) {
    const Values values = {0, 1, -1, 2, -3, 7, 8, 31, 63, 64, 127, 1.0 * lowest(dtype)};
    compare_on_pairs(
        dtype, values, {Neg, Abs},
        {Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le}, 0);
  }
  compare_on_pairs(DType::I64, {0, 1, -1, 0x1p40}, {}, {Philox}, 0);
}

TEST(Primitives, Floats) {
  using enum Op;
  const Values values = {0, -0.0, 0.25, -0.5, 1, -1, 2.5, 3, -7, INFINITY, -INFINITY, NAN};
  for (DType dtype : {DType::F16, DType::BF16, DType::F32, DType::F64}) {
    compare_on_pairs(dtype, values, {Neg, Abs, Sqrt, Floor, Ceil, Trunc, Round},
                     {Add, Sub, Mul, Div, Rem, CopySign, Min, Max, Eq, Ne, Lt, Le}, 0);
  }
#define TARRY_LIST(op, name) op,
  compare_on_pairs(DType::F32, values, {TARRY_MATH_OPS(TARRY_LIST)}, {Pow, Atan2}, 5e-7);
  compare_on_pairs(DType::F64, values, {TARRY_MATH_OPS(TARRY_LIST)}, {Pow, Atan2}, 1e-15);
#undef TARRY_LIST
}

TEST(Primitives, Convolutions) {
  Random random(0);
  for (int i = 0; i < 40; ++i) {
    Program program;
    const auto up_to = [&](int most) { return Int(1 + random.below(most)); };
    const Shape params = {up_to(3), up_to(3), up_to(3) - 1, up_to(3) - 1, up_to(2), up_to(2)};
    const Shape x = {up_to(2), up_to(6) + 4, up_to(6) + 4, up_to(19)};
    const bool depthwise = i % 3 == 0;
    const Shape w = {depthwise ? x[3] : up_to(19), depthwise ? 1 : x[3], up_to(3), up_to(3)};
    const auto extent = [&](int axis) {
      const Int reach = params[kDilationH + axis] * (w[2 + axis] - 1) + 1;
      return (x[1 + axis] + 2 * params[kPadH + axis] - reach) / params[kStrideH + axis] + 1;
    };
    const Shape y = {x[0], extent(0), extent(1), w[0]};
    const Value input = program.any(x), weight = program.any(w), grad = program.any(y);
    const auto add = [&](Op op, const Value& a, const Value& b, const Shape& shape) {
      program.output(library_node(
          {.op = op, .inputs = {a, b}, .index = depthwise, .params = params}, {shape})[0]);
    };
    add(Op::Conv, input, weight, y);
    add(Op::ConvInputGrad, grad, weight, x);
    add(Op::ConvWeightGrad, grad, input, w);
    program.compare(0);
  }
}

TEST(Primitives, Attention) {
  Random random(0);
  for (int i = 0; i < 16; ++i) {
    Program program;
    const Int queries = random.pick({1, 5, 50}), keys = random.pick({1, 7, 53});
    const Int shared = random.pick({1, 2, 4});
    const Value none = param(0, DType::F64), key = param(0, DType::I64);
    std::vector<Value> inputs = {program.any({2, 4, queries, 5}),
                                 program.any({2, shared, keys, 5}),
                                 program.any({2, shared, keys, 3}),
                                 none,
                                 param(1, DType::F64),
                                 none,
                                 key,
                                 key};
    if (i % 4 < 2)
      inputs[kBias] = expand(program.any({2, 1, queries, keys}), {2, 4, queries, keys});
    const auto forward = library_node({.op = Op::Attention, .inputs = inputs, .index = i % 2},
                                      {{2, queries, 4, 3}, {2, queries, 4, 1}});
    inputs.insert(inputs.end(), {transpose(forward[0], 1, 2), transpose(forward[1], 1, 2),
                                 program.any({2, 4, queries, 3})});
    const auto backward =
        library_node({.op = Op::AttentionGrad, .inputs = inputs, .index = i % 2},
                     {{2, queries, 4, 5}, {2, keys, shared, 5}, {2, keys, shared, 3}});
    for (const Value& result : forward) program.output(result);
    for (const Value& result : backward) program.output(result);
    program.compare(1e-5, {0, std::bit_cast<int64_t>(0.7)});
  }
}

}  // namespace
}  // namespace tarry::test
