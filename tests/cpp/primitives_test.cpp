// The interpreter on cases worked out by hand, and each primitive's kernel against it.
#include <cmath>

#include "ir/library/matmul.h"
#include "ir/library/scan.h"
#include "program.h"

namespace tarry::test {
namespace {

using namespace ir;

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
#define TARRY_LIST(op, ...) op,
  compare_on_pairs(DType::F32, values, {TARRY_MATH_OPS(TARRY_LIST)}, {Pow, Atan2}, 5e-7);
  compare_on_pairs(DType::F64, values, {TARRY_MATH_OPS(TARRY_LIST)}, {Pow, Atan2}, 1e-15);
#undef TARRY_LIST
}

}  // namespace
}  // namespace tarry::test
