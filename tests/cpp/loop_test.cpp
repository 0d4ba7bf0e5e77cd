// The loop's meaning on cases worked out by hand, and the back end's loops against the interpreter.
#include "ir/library/loop.h"

#include "ir/library/matmul.h"
#include "program.h"

namespace tarry::test {
namespace {

using namespace ir;

// Reads the digits as a number. Gives that number, and the one before each digit.
std::array<Value, 2> horner(const Value& digits, const Value& base, bool reverse) {
  Loop loop(digits.size(0), reverse);
  const auto [number, next] = loop.carry(base);
  const Place before = loop.stacked({}, digits.dtype);
  Builder::current().write(before, number);
  Builder::current().write(next, number * loop.invariant(base) + loop.slice(digits));
  loop.finish();
  return {loop.result(next), loop.result(before)};
}

TEST(Loop, TheInterpreterCarriesAndStacksInEitherOrder) {
  const auto evaluate = [](bool reverse, int result) {
    Program program;
    const Value digits = program.input({3}, {1, 2, 3});
    return program.evaluate(horner(digits, constant(10, DType::F32), reverse)[result]);
  };
  EXPECT_EQ(evaluate(false, 0), Values({10123}));
  EXPECT_EQ(evaluate(false, 1), Values({10, 101, 1012}));
  EXPECT_EQ(evaluate(true, 0), Values({10321}));
  EXPECT_EQ(evaluate(true, 1), Values({1032, 103, 10}));
}

TEST(Loop, OddAndEvenNumbersOfRounds) {
  for (int rounds : {1, 2, 5}) {
    for (bool reverse : {false, true}) {
      Program program;
      for (const Value& result : horner(program.any({rounds}), program.any({}), reverse))
        program.output(result);
      program.compare(0);
    }
  }
}

TEST(Loop, CarriesThatSwapAndAreOfOtherDtypes) {
  Program program;
  const Value a = program.any({3, 5}), b = transpose(program.any({5, 3}), 0, 1),
              flags = program.input({4, 5}, Values(20, 1), DType::Bool);
  Loop loop(4, false);
  const Loop::Carry first = loop.carry(a), second = loop.carry(b),
                    odd = loop.carry(squeeze(slice(flags, 0, 0, 1), 0));
  Builder& body = Builder::current();
  body.write(first.next, second.value);
  body.write(second.next, where(odd.value, first.value + second.value, first.value));
  body.write(odd.next, odd.value ^ loop.slice(flags));
  loop.finish();
  for (const Loop::Carry& carry : {first, second, odd}) program.output(loop.result(carry.next));
  program.compare(0);
}

// One matmul has an invariant B, and the other a new one in each round.
void compare_recurrence(Int rounds, Int rows, bool transposed, DType dtype) {
  SCOPED_TRACE(testing::Message() << rounds.hint() << " " << rows.hint() << " " << transposed << " "
                                  << name_of(dtype));
  Program program;
  const Value start = program.any({1, rows, 70}, dtype), weight = program.any({1, 70, 70}, dtype),
              inputs = move_axis(program.any({1, 70, rounds, 2}, dtype), 2, 0);
  Loop loop(rounds, transposed);
  const auto [state, next] = loop.carry(start);
  const Value matrix = loop.invariant(weight);
  const Place products = loop.stacked({1, rows, 2}, DType::F32);
  Builder& body = Builder::current();
  body.write(products, matmul(state, loop.slice(inputs)));
  body.write(next, floor(matmul(state, transposed ? transpose(matrix, 1, 2) : matrix)) % 8);
  loop.finish();
  program.output(loop.result(next));
  program.output(loop.result(products));
  program.compare(0);
}

TEST(Loop, MatmulsOfFewRowsAndOfMany) {
  for (DType dtype : {DType::F32, DType::BF16}) {
    for (bool transposed : {false, true}) {
      for (const auto& [rounds, rows] : {std::pair{3, 1}, {17, 1}, {3, 9}})
        compare_recurrence(rounds, rows, transposed, dtype);
    }
  }
}

TEST(Loop, ABodyMayHoldALoop) {
  Program program;
  const Value digits = program.any({3, 2}), base = program.any({});
  Loop loop(3, false);
  const auto [number, next] = loop.carry(base);
  Builder::current().write(next,
                           horner(loop.slice(digits), constant(2, DType::F32), true)[0] - number);
  loop.finish();
  program.output(loop.result(next));
  program.compare(0);
}

}  // namespace
}  // namespace tarry::test
