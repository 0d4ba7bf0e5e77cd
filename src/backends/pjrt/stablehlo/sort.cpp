// Only the stable sort is translated, because a plugin cannot leave ties in eager's unstable order.
#include "ir/library/sort.h"

#include "backends/pjrt/stablehlo/primitives.h"

namespace tarry::pjrt {
namespace {

// The region says whether %a comes before %b, with NaN as the greatest value. XLA's total order
// would not do, because it tells the two zeros apart and puts a negative NaN first.
std::string comparator(DType dtype, bool descending) {
  const std::string type = type_of(dtype), index = type_of(DType::I64), flag = type_of(DType::Bool);
  std::string region = std::string("^bb0(") + (descending ? "%b: " : "%a: ") + type +
                       (descending ? ", %a: " : ", %b: ") + type + ", %i: " + index +
                       ", %j: " + index + "): ";
  const auto add = [&](const std::string& op, const std::string& operand) {
    region += op + " : (" + operand + ", " + operand + ") -> " + flag + " ";
  };
  add("%less = \"stablehlo.compare\"(%a, %b) {" + comparison("LT", dtype) + "}", type);
  add("%number = \"stablehlo.compare\"(%a, %a) {" + comparison("EQ", dtype) + "}", type);
  add("%nan = \"stablehlo.compare\"(%b, %b) {" + comparison("NE", dtype) + "}", type);
  add("%last = \"stablehlo.and\"(%number, %nan)", flag);
  add("%before = \"stablehlo.or\"(%less, %last)", flag);
  return region + "\"stablehlo.return\"(%before) : (" + flag + ") -> ()";
}

Tensors sort(const LibraryCall& call) {
  const Tensor& x = call.inputs[0];
  const int64_t last = x.rank() - 1;
  const Tensors operands = {x, expand(iota(*x.writer, DType::I64, x.dims, last), x.dims)};
  return x.writer->op_with_results("sort", operands, operands,
                                   "dimension = " + list({last}) + " : i64, is_stable = true",
                                   comparator(x.dtype, call.node.as<ir::SortAttrs>().descending));
}

const LibraryTable kTable = {{ir::kStableSort, sort}};

}  // namespace
}  // namespace tarry::pjrt
