// A library op that has no translation to StableHLO.
#include <gtest/gtest.h>

#include "backends/pjrt/stablehlo/module.h"
#include "backends/pjrt/stablehlo/primitives.h"
#include "ir/library/scan.h"

namespace tarry::pjrt {
namespace {

ir::ArrayTypes two_results(const ir::Node&) { return {{DType::F32, {2}}, {DType::I64, {3}}}; }

const ir::Op kUnknown = ir::define_library_op({.name = "unknown", .results = two_results});

TEST(Untranslated, IsDeclinedOnAPluginAndShownAsACustomCall) {
  EXPECT_TRUE(can_translate(ir::Op::Add) && can_translate(ir::kScan));
  EXPECT_FALSE(can_translate(kUnknown));
  ir::Builder builder;
  const ir::Place x{builder.declare_buffer(0, 8), DType::F32, ir::row_major({2})};
  builder.write(x, library_op(kUnknown, {builder.read(x)})[0]);
  builder.keep(x.node);
  const SplitGraph split(builder.finish());
  const std::string text = to_stablehlo(split, split.segments[0], {}, Variant()).text;
  const std::string call = R"({call_target_name = "tarry.unknown"} : (tensor<2xf32>) -> )"
                           "(tensor<2xf32>, tensor<3xi64>)";
  EXPECT_NE(text.find(call), std::string::npos) << text;
}

}  // namespace
}  // namespace tarry::pjrt
