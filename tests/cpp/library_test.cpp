// Matmuls, convolutions and attention against the interpreter: in float32, in bfloat16 on this
// CPU, and in bfloat16 on a model of AMX.
#include <array>
#include <cmath>

#include "amx_model.h"
#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/simd/amx.h"
#include "ir/library/attention.h"
#include "ir/library/convolution.h"
#include "program.h"

namespace tarry::test {
namespace {

using namespace ir;

enum class Variant : uint8_t { Float, BFloat16, ModelledAmx };

class Library : public testing::TestWithParam<Variant> {
 protected:
  Library() {
    if (GetParam() == Variant::ModelledAmx) cpu::pair_kernel() = &cpu::kTileKernel<AmxModel>;
  }
  ~Library() override { cpu::pair_kernel() = native_; }

  static DType dtype() { return GetParam() == Variant::Float ? DType::F32 : DType::BF16; }

  // Row by row, column by column, or with gaps along both axes.
  static Value any_matrix(Program& program, int layout, Int rows, Int columns) {
    if (layout == 0) return program.any({1, rows, columns}, dtype());
    if (layout == 1) return transpose(program.any({1, columns, rows}, dtype()), 1, 2);
    Value strided = program.any({1, rows, 2 * columns + 1}, dtype());
    strided.window = {{1, rows, columns}, {0, 2 * columns + 1, 2}, 1};
    return strided;
  }

 private:
  const cpu::Microkernel* native_ = cpu::pair_kernel();
};

std::string name_of_variant(const testing::TestParamInfo<Variant>& info) {
  return std::array{"Float", "BFloat16", "ModelledAmx"}[info.index];
}

INSTANTIATE_TEST_SUITE_P(, Library,
                         testing::Values(Variant::Float, Variant::BFloat16, Variant::ModelledAmx),
                         name_of_variant);

TEST_P(Library, Matmuls) {
  Random random(0);
  for (int i = 0; i < 54; ++i) {
    Program program;
    const int rows = random.pick({2, 5, 16, 17, 32, 47, 135}),
              depth = random.pick({2, 7, 32, 67, 96}),
              columns = random.pick({3, 16, 21, 32, 50, 70});
    const Value a = any_matrix(program, i % 3, rows, depth);
    const Value product = matmul(a, any_matrix(program, i / 3 % 3, depth, columns));
    program.output(i % 2 == 0 ? product : cast(product + program.any({columns}), dtype()));
    program.compare(0);
  }
}

TEST_P(Library, MatmulsOfSeveralBlocksOfK) {
  for (int layout : {0, 1}) {
    Program program;
    const Value a = any_matrix(program, layout, 19, 2102);
    program.output(cast(matmul(a, any_matrix(program, layout, 2102, 18)), dtype()));
    program.compare(0);
  }
}

TEST_P(Library, AnEpilogueMayGather) {
  for (int rows : {40, 140}) {
    Program program;
    const Value product = matmul(any_matrix(program, 0, rows, 4), any_matrix(program, 1, 4, 70));
    const Value indices = cast(program.any({1, rows, 70}) * 5 + 5, DType::I64);
    const Value picked = gather(program.any({11}), {indices});
    program.output(cast(product + picked, dtype()));
    program.compare(0);
  }
}

TEST_P(Library, ANaNReachesOnlyItsRowOrColumn) {
  constexpr int64_t kSide = 19;
  for (const int64_t depth : {6, 37}) {
    Program program;
    // The start of a line follows the end of the one before, where a padded tile would find it.
    Values values(kSide * depth, 1);
    values[depth] = values[17 * depth] = NAN;
    const Value x = program.input({1, kSide, depth}, values, dtype());
    program.output(matmul(x, transpose(x, 1, 2)));
    program.compare(0);
  }
}

TEST_P(Library, AWeightThatIsCastIsRounded) {
  for (int rows : {1, 9}) {
    Program program;
    // Ties in both directions, and a little more than a tie.
    Values values;
    for (int i = 0; i < 6 * 45; ++i) values.push_back(1 + i % 7 * 0x1p-8 + i % 2 * 0x1p-20);
    const auto weight = [&](const Shape& shape) {
      return cast(program.input(shape, values), DType::BF16);
    };
    const Value x = program.any({1, rows, 45}, DType::BF16);
    program.output(matmul(x, weight({1, 45, 6})));
    program.output(matmul(x, transpose(weight({1, 6, 45}), 1, 2)));
    program.output(
        library_op(kConv, {reshape(x, {rows, 3, 3, 5}), weight({6, 5, 3, 3})}, ConvAttrs())[0]);
    program.compare(0);
  }
}

TEST_P(Library, Convolutions) {
  Random random(0);
  for (int i = 0; i < 40; ++i) {
    Program program;
    const auto up_to = [&](int most) { return Int(1 + random.below(most)); };
    ConvAttrs conv{{up_to(3), up_to(3)}, {up_to(3) - 1, up_to(3) - 1}, {up_to(2), up_to(2)}};
    const bool depthwise = i % 4 == 0;
    const Int width = 1 << i / 4 % 4;
    conv.groups = depthwise ? up_to(19) : i % 4 == 1 ? up_to(4) : 1;
    const auto channels = [&] { return depthwise ? width : up_to(i % 4 == 1 ? 6 : 19); };
    const Shape w = {conv.groups * channels(), channels(), up_to(3), up_to(3)};
    const Shape x = {up_to(2), up_to(6) + 4, up_to(6) + 4, conv.groups * w[1]};
    const auto extent = [&](int axis) {
      const Int reach = conv.dilation[axis] * (w[2 + axis] - 1) + 1;
      return (x[1 + axis] + 2 * conv.padding[axis] - reach) / conv.stride[axis] + 1;
    };
    const Shape y = {x[0], extent(0), extent(1), w[0]};
    const Value input = program.any(x, dtype()), weight = program.any(w, dtype()),
                grad = program.any(y, dtype());
    const auto add = [&](Op op, const Value& a, const Value& b, const Shape& shape) {
      const Value result = library_op(op, {a, b}, conv)[0];
      EXPECT_EQ(result.shape(), shape);
      program.output(result);
    };
    add(kConv, input, weight, y);
    conv.result_size = {x[1], x[2]};
    add(kConvInputGrad, grad, weight, x);
    conv.result_size = {w[2], w[3]};
    add(kConvWeightGrad, grad, input, w);
    program.compare(0);
  }
}

TEST_P(Library, Attention) {
  Random random(0);
  for (int i = 0; i < 16; ++i) {
    Program program;
    const Int queries = random.pick({1, 5, 70}), keys = random.pick({1, 7, 75});
    const Int shared = random.pick({1, 2, 4});
    const Value none = param(0, DType::F64), key = param(0, DType::I64);
    std::vector<Value> inputs = {program.any({2, 4, queries, 5}, dtype()),
                                 program.any({2, shared, keys, 5}, dtype()),
                                 program.any({2, shared, keys, 3}, dtype()),
                                 none,
                                 param(1, DType::F64),
                                 none,
                                 key,
                                 key};
    if (i % 4 < 2)
      inputs[kBias] = expand(program.any({2, 1, queries, keys}), {2, 4, queries, keys});
    const auto forward = library_op(kAttention, inputs, AttentionAttrs{i % 2 == 1});
    inputs.insert(inputs.end(),
                  {transpose(cast(forward[0], dtype()), 1, 2), transpose(forward[1], 1, 2),
                   program.any({2, 4, queries, 3}, dtype())});
    const auto backward = library_op(kAttentionGrad, inputs, AttentionAttrs{i % 2 == 1});
    EXPECT_EQ(forward[0].shape(), Shape({2, queries, 4, 3}));
    EXPECT_EQ(backward[kKey].shape(), Shape({2, keys, shared, 5}));
    for (const Value& result : forward) program.output(result);
    for (const Value& result : backward) program.output(result);
    // In bfloat16 the weights and the gradient of the scores may be rounded, by 2^-9 each.
    program.compare(dtype() == DType::F32 ? 1e-5 : 1e-2, {0, std::bit_cast<int64_t>(0.7)});
  }
}

}  // namespace
}  // namespace tarry::test
