// Each kernel for quantised weights that this CPU can run, against integer arithmetic. Then the
// whole step against the interpreter.
#include "backends/cpu/simd/quantized.h"

#include "amx_model.h"
#include "backends/cpu/machine/isa.h"
#include "backends/cpu/simd/amx_quads.h"
#include "backends/cpu/simd/simd.h"
#include "ir/library/quantized_matmul.h"
#include "program.h"

namespace tarry::test {
namespace {

using namespace ir;

struct Kernels {
  const cpu::IntegerKernel& of(int bits) const {
    return bits == 8 ? integers.bytes : integers.nibbles;
  }

  std::string name;
  const cpu::QuantizedKernels& table;
  const cpu::IntegerKernels& integers;
  int64_t width;
};

std::vector<Kernels> runnable_kernels() {
  using namespace cpu;
  std::vector<Kernels> all = {
      {"baseline", kQuantizedBaseline, kQuantizedBaseline.integers, kBaseline.panel_width},
      {"modelled AMX", kQuantizedBaseline, kTiledIntegerKernels<AmxQuadModel, PortableDot>,
       kBaseline.panel_width}};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("x86-64-v3"))
    all.push_back({"AVX2", kQuantizedAvx2, kQuantizedAvx2.integers, kAvx2.panel_width});
  if (__builtin_cpu_supports("avxvnni"))
    all.push_back({"AVX-VNNI", kQuantizedAvx2, kQuantizedAvx2.vnni, kAvx2.panel_width});
  if (__builtin_cpu_supports("x86-64-v4"))
    all.push_back({"AVX-512", kQuantizedAvx512, kQuantizedAvx512.integers, kAvx512.panel_width});
  if (__builtin_cpu_supports("avx512vnni"))
    all.push_back({"AVX512-VNNI", kQuantizedAvx512, kQuantizedAvx512.vnni, kAvx512.panel_width});
  if (extensions().amx) all.push_back({"AMX", kQuantizedAvx512, kAmxIntegers, kAvx512.panel_width});
#elif defined(__aarch64__)
  if (extensions().signed_dot)
    all.push_back({"DotProd", kQuantizedBaseline, kDotProdIntegers, kBaseline.panel_width});
  if (extensions().mixed_dot)
    all.push_back({"I8MM", kQuantizedBaseline, kI8mmIntegers, kBaseline.panel_width});
#endif
  return all;
}

// A product of random codes, of which half or all are extreme. Scales are 1 or 2, so that sums of
// floats are exact too.
struct Problem {
  Problem(int seed, int64_t width) : random(seed) {
    bits = random.pick({4, 8}), rows = 1 + random.below(seed % 4 == 0 ? 70 : 15),
    columns = 1 + random.below(width);
    depth = random.pick({1, 3, 31, 32, 33, 63, 64, 65, 130, 191});
    group = std::min<int64_t>(depth, random.pick({32, 64, 1000}));
    groups = (depth + group - 1) / group;
    stride = bits == 8 ? depth : (depth + 31) / 32 * 16;
    const bool all_extreme = random.one_in(2);
    const auto draw = [&](int half) {
      return all_extreme || random.one_in(2) ? random.pick({-half, half - 1})
                                             : random.below(2 * half) - half;
    };
    for (int64_t i = 0; i < rows * depth; ++i) a.push_back(static_cast<int8_t>(draw(128)));
    stored.resize(columns * stride);
    for (int64_t i = 0; i < columns * depth; ++i) {
      const int64_t row = i / depth * stride, k = i % depth;
      b.push_back(draw(1 << (bits - 1)));
      if (bits == 8) stored[row + k] = static_cast<uint8_t>(b[i]);
      if (bits == 4) stored[row + k / 32 * 16 + k % 16] |= (b[i] + 8) << (k % 32 / 16 * 4);
    }
  }

  static int scale(int64_t row, int64_t group) { return 1 + static_cast<int>(row + group) % 2; }
  cpu::Codes codes() const { return {stored.data(), stride, bits, columns, depth, group}; }
  std::vector<float> scales(int64_t count, int64_t row_step, int64_t group_step) const {
    std::vector<float> all(count * groups);
    for (int64_t i = 0; i < count * groups; ++i)
      all[i / groups * row_step + i % groups * group_step] = scale(i / groups, i % groups);
    return all;
  }
  std::vector<float> product(bool scales_a, bool scales_b) const {
    std::vector<float> c;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t row = i / columns, column = i % columns;
      int64_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += a[row * depth + k] * (scales_a ? scale(row, k / group) : 1) * b[column * depth + k] *
               (scales_b ? scale(column, k / group) : 1);
      }
      c.push_back(static_cast<float>(sum));
    }
    return c;
  }

  Random random;
  int bits;
  int64_t rows, columns, depth, group, groups, stride;
  std::vector<int8_t> a;
  std::vector<int> b;
  std::vector<uint8_t> stored;
};

void for_each_problem(const std::function<void(const Kernels&, Problem&)>& check) {
  for (const Kernels& kernels : runnable_kernels()) {
    for (int seed = 0; seed < 100; ++seed) {
      SCOPED_TRACE(kernels.name + ", seed " + std::to_string(seed));
      Problem problem(seed, kernels.width);
      check(kernels, problem);
    }
  }
}

TEST(QuantizedKernels, IntegerProductsAreExact) {
  for_each_problem([](const Kernels& kernels, Problem& p) {
    const bool scaled = p.groups > 1 || p.random.one_in(2);
    const int64_t depth = (p.depth + 3) / 4;
    std::vector<uint32_t> quads(p.rows * depth), offsets(p.rows * p.groups),
        panel((p.depth + 31) / 32 * 8 * kernels.width);
    std::vector<cpu::Spill> spills(p.rows * (depth + 1));
    std::vector<float> a_scales = p.scales(p.rows, p.groups, 1), c(p.rows * p.columns);
    const std::vector<float> b_scales = p.scales(kernels.width, 1, kernels.width);
    const auto from = [&](int64_t row) -> cpu::QuadRows {
      return {&quads[row * depth],
              &spills[row * (depth + 1)],
              &offsets[row * p.groups],
              a_scales.data(),
              depth,
              (p.group + 3) / 4,
              p.groups};
    };
    for (int64_t row = 0; row < p.rows; ++row) {
      kernels.of(p.bits).prepare(reinterpret_cast<const uint8_t*>(&p.a[row * p.depth]), p.depth,
                                 p.bits, from(row));
    }
    kernels.table.pack_quads(p.codes(), panel.data());
    kernels.of(p.bits).multiply({p.rows, p.columns, from(0), panel.data(),
                                 scaled ? b_scales.data() : nullptr, c.data(), p.columns});
    for (float& x : c) x = scaled ? x : static_cast<float>(std::bit_cast<int32_t>(x));
    EXPECT_EQ(c, p.product(scaled, scaled));
  });
}

TEST(QuantizedKernels, ARowOfCodesIsExact) {
  for_each_problem([](const Kernels& kernels, Problem& p) {
    const std::vector<float> a_scales = p.scales(p.rows, p.groups, 1),
                             b_scales = p.scales(p.columns + 16, p.groups, 1);
    cpu::Codes codes = p.codes();
    codes.scales = b_scales.data(), codes.scale_stride = p.groups;
    std::vector<uint32_t> prepared((p.depth + 63) / 64 * 16 * cpu::kRowParts);
    std::vector<float> c(p.rows * p.columns);
    for (int64_t i = 0; i < p.rows; ++i) {
      kernels.of(p.bits).prepare_row(&p.a[i * p.depth], &a_scales[i * p.groups], codes,
                                     prepared.data());
      kernels.of(p.bits).multiply_row(prepared.data(), codes, &c[i * p.columns]);
    }
    EXPECT_EQ(c, p.product(true, true));
  });
}

TEST(QuantizedKernels, FewRowsOfFloatsAreExact) {
  for_each_problem([](const Kernels& kernels, Problem& p) {
    const int64_t lda = (p.depth + 31) / 32 * 32;
    std::vector<float> a(p.rows * lda), c(p.rows * p.columns);
    for (int64_t i = 0; i < p.rows * p.depth; ++i) a[i / p.depth * lda + i % p.depth] = p.a[i];
    const std::vector<float> scales = p.scales(p.columns, p.groups, 1);
    cpu::Codes codes = p.codes();
    codes.scales = scales.data(), codes.scale_stride = p.groups;
    kernels.table.multiply_few(p.rows, a.data(), lda, codes, c.data(), p.columns);
    EXPECT_EQ(c, p.product(false, true));
  });
}

TEST(QuantizedKernels, AnyRangeOfWeightsIsDequantized) {
  for_each_problem([](const Kernels& kernels, Problem& p) {
    const int64_t begin = p.random.below(p.depth), end = p.depth - p.random.below(p.depth - begin);
    const std::vector<float> scales = p.scales(kernels.width, 1, kernels.width);
    cpu::Codes codes = p.codes();
    codes.scales = &scales[begin / p.group * kernels.width], codes.scale_stride = kernels.width;
    std::vector<float> got((end - begin) * p.columns), want;
    kernels.table.dequantize(codes, begin, end, got.data(), p.columns);
    for (int64_t i = 0; i < std::ssize(got); ++i) {
      const int64_t k = begin + i / p.columns, column = i % p.columns;
      want.push_back(static_cast<float>(p.b[column * p.depth + k] * p.scale(column, k / p.group)));
    }
    EXPECT_EQ(got, want);
  });
}

TEST(QuantizedMatmul, TheReferenceReadsNibblesByBlocks) {
  Program program;
  Values a(17), bytes(16);
  a[0] = 1, a[16] = 100, bytes[0] = 0xf1;
  const std::vector<Value> inputs = {program.input({1, 17}, a),
                                     program.input({1, 16}, bytes, DType::U8),
                                     program.input({1, 1}, {0.5})};
  const Value c = library_op(kQuantizedMatmul, inputs, QuantizedAttrs{.group = 17, .scales = 2})[0];
  EXPECT_EQ(program.evaluate(c), Values({(1 * -7 + 100 * 7) * 0.5}));
}

TEST(QuantizedMatmul, TheStepAgreesWithTheReference) {
  Random random(0);
  for (int i = 0; i < 24; ++i) {
    SCOPED_TRACE(i);
    Program program;
    const bool takes_codes = i % 2 == 0, nibbles = i % 3 == 0;
    const int64_t rows = random.pick({1, 7, 20, 53}), columns = random.pick({1, 21, 70}),
                  depth = random.pick({7, 64, 100});
    const auto codes = [&](const Shape& shape, DType dtype) {
      Values values(numel_hint(shape));
      for (double& x : values) x = random.below(256) + static_cast<double>(lowest(dtype));
      return program.input(shape, values, dtype);
    };
    QuantizedAttrs attrs{.group = std::min<int64_t>(depth, random.pick({32, 1000}))};
    const DType dtype = random.pick({DType::F32, DType::BF16, DType::F16});
    std::vector<Value> inputs = {
        takes_codes ? codes({rows, depth}, DType::I8) : program.any({rows, depth}, dtype),
        nibbles ? codes({columns, (depth + 31) / 32 * 16}, DType::U8)
                : transpose(codes({depth, columns}, DType::I8), 0, 1)};
    const auto add = [&](int& position, int64_t count) {
      position = static_cast<int>(inputs.size());
      inputs.push_back(program.any({count, groups_of(depth, attrs.group)}, dtype));
    };
    add(attrs.scales, columns);
    if (takes_codes) add(attrs.left_scales, rows);
    if (!takes_codes && !nibbles) add(attrs.zeros, columns), attrs.rounds = random.one_in(2);
    program.output(library_op(kQuantizedMatmul, inputs, attrs)[0] + program.any({columns}));
    program.compare(0);
  }
}

}  // namespace
}  // namespace tarry::test
