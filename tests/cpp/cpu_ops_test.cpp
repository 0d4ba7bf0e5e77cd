// The library ops that only the CPU back end has, against the interpreter.
#include "ir/library/bag_sum.h"
#include "ir/library/grouped_matmul.h"
#include "ir/library/sort.h"
#include "program.h"

namespace tarry::test {
namespace {

using namespace ir;

void compare_groups(DType dtype) {
  for (const Values& ends : {Values{7, 7, 30}, Values{-3, 9, 4}, Values{1, 99, 5}}) {
    Program program;
    const Value x = program.any({30, 17}, dtype), given = program.input({3}, ends, DType::I32);
    program.output(library_op(kGroupedMatmul, {x, program.any({3, 17, 21}, dtype), given})[0]);
    program.output(
        library_op(kGroupedMatmul, {transpose(x, 0, 1), program.any({30, 5}, dtype), given})[0]);
    program.compare(0);
  }
}

TEST(GroupedMatmul, GroupsMayEndAnywhere) {
  for (DType dtype : {DType::F32, DType::BF16}) compare_groups(dtype);
}

TEST(BagSum, IdsAndStartsAreClamped) {
  Program program;
  const Value ids = program.input({6}, {4, -9, 0, 77, 2, 2}, DType::I64);
  const Value starts = program.input({5}, {-2, 2, 99, 1, 4}, DType::I64);
  program.output(library_op(kBagSum, {program.any({5, 67}), ids, starts, program.any({6})})[0]);
  program.compare(0);
}

TEST(TopK, ByHeapAndByPartition) {
  for (const int64_t k : {2, 40}) {
    Program program;
    for (const Value& result :
         library_op(kTopK, {program.any({3, 200})}, TopKAttrs{k, k == 2, true}))
      program.output(result);
    program.compare(0);
  }
}

}  // namespace
}  // namespace tarry::test
