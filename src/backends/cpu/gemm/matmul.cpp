#include "ir/library/matmul.h"
#include "backends/cpu/exec/packed_weights.h"
#include "backends/cpu/gemm/gemm_step.h"
#include "backends/cpu/gemm/paired.h"

namespace tarry::cpu {
namespace {

bool is_worth_caching(const Panels& panels, ir::DType weight, int64_t rows) {
  // With this many rows, packing B on each call costs almost nothing beside the GEMM.
  constexpr int64_t kManyRows = 512;
  // A GEMM with few rows reads B unpacked, unless B has to be rounded.
  if (panels.paired && has_fast_pairs())
    return (rows > kFewRows || weight == ir::DType::F32) && rows < kManyRows * pair_kernel()->speed;
  // A packed copy of a half weight would be twice its size, so it is not cached.
  return weight == ir::DType::F32 && rows > kFewRows && rows < kManyRows;
}

class MatmulStep : public GemmStep {
 public:
  explicit MatmulStep(const LibraryCall& call)
      : a_(call.input(0)),
        b_(call.input(1)),
        c_(call.result()),
        constant_b_(call.constant_slots[1]) {
    const Access& c = call.results[0];
    if (c.window.sizes[0] == 1) matrix = {c.storage, c.dtype, ir::permuted(c.window, {1, 2})};
  }

  int64_t scratch_bytes(const int64_t*, int threads) const override {
    return threads * workspace_bytes();
  }

  void run(const Context& context) const override {
    const View a = a_.view(context), b = b_.view(context), c = c_.view(context);
    const int64_t rows = c.sizes[1], columns = c.sizes[2], depth = a.sizes[2];
    const auto matrix_of = [](const View& view, int64_t batch) {
      return Matrix{{view.data + batch * view.strides[0] * ir::size_of(view.dtype), view.dtype,
                     view.strides[1], view.strides[2]}};
    };
    const Panels panels{depth, columns, multiplies_in_pairs(a.dtype)};
    const float* kept = nullptr;
    if (constant_b_ >= 0 && b.strides[0] == 0 && is_worth_caching(panels, b.dtype, rows)) {
      runtime::Buffer& buffer = context.execution.buffer(constant_b_);
      kept = packed_weights(buffer,
                            {b.data - address_of(buffer), static_cast<int64_t>(b.dtype),
                             panels.paired, depth, columns, b.strides[1], b.strides[2]},
                            panels.bytes(),
                            [&](float* to) { panels.pack(matrix_of(b, 0), to, context.threads); });
    }
    multiply_all(
        c.sizes[0],
        [&](int64_t batch) {
          return Gemm{matrix_of(a, batch),
                      kept != nullptr ? panels.at(kept) : matrix_of(b, batch),
                      c.floats() + batch * c.strides[0],
                      columns,
                      rows,
                      columns,
                      depth,
                      false,
                      epilogue(context),
                      panels.paired};
        },
        context.threads, context.scratch);
  }

  std::string describe(const int64_t* numbers) const override {
    return "matmul " + to_string({a_.sizes(numbers), 3}) + " " + to_string({b_.sizes(numbers), 3}) +
           describe_epilogue(numbers);
  }

 private:
  Array a_, b_, c_;
  int64_t constant_b_;
};

const LibraryTable kTable = {{.op = ir::kMatmul,
                              .make = make_step<MatmulStep>,
                              .can_round_weight = [](const ir::Node&) { return true; }}};

}  // namespace
}  // namespace tarry::cpu
