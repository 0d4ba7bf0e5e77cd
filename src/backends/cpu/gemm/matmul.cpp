#include "ir/library/matmul.h"
#include "backends/cpu/exec/packed_weights.h"
#include "backends/cpu/gemm/gemm_step.h"
#include "backends/cpu/gemm/paired.h"
#include "backends/cpu/gemm/thin.h"

namespace tarry::cpu {
namespace {

// With this many rows, packing B on each call costs almost nothing beside the GEMM.
int64_t many_rows(int threads) { return 256 * int64_t{std::max(threads, 2)}; }

bool is_worth_caching(const Panels& panels, ir::DType weight, int64_t rows, int threads) {
  // A GEMM with few rows reads B unpacked, unless B has to be rounded.
  if (panels.paired && has_fast_pairs())
    return (rows > kFewRows || weight == ir::DType::F32) &&
           rows < many_rows(threads) * pair_kernel()->speed;
  // A packed copy of a half weight would be twice its size, so it is not cached.
  return weight == ir::DType::F32 && rows > kFewRows && rows < many_rows(threads);
}

Matrix matrix_of(const View& view, int64_t batch) {
  return {{view.data + batch * view.strides[0] * ir::size_of(view.dtype), view.dtype,
           view.strides[1], view.strides[2]}};
}

class MatmulStep : public GemmStep {
 public:
  explicit MatmulStep(const LibraryCall& call)
      : a_(call.input(0)),
        b_(call.input(1)),
        c_(call.result()),
        constant_b_(call.constancy[1].slot),
        rounds_(call.numbers.add({call.constancy[1].rounds})),
        in_pairs_(multiplies_in_pairs(call.inputs[0].dtype)),
        in_doubles_(call.inputs[0].dtype == ir::DType::F64) {
    const Access& c = call.results[0];
    if (c.window.sizes[0] == 1) matrix = {c.storage, c.dtype, ir::permuted(c.window, {1, 2})};
  }

  int64_t work(const int64_t* numbers) const override {
    // A few rows take as long as more, since reading B bounds them, and columns fill whole vectors.
    const int64_t* c = c_.sizes(numbers);
    return c[0] * std::max<int64_t>(c[1], 8) * round_up(c[2], 16) * a_.sizes(numbers)[2];
  }

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const int64_t* c = c_.sizes(numbers);
    const int64_t copies = std::max<int64_t>(split_of(numbers, threads) - 1, 0);
    return threads * workspace_bytes() + copies * round_up(c[1] * c[2], 32) * (in_doubles_ ? 8 : 4);
  }

  int64_t kept_bytes(const int64_t* numbers) const override {
    return is_packed_for_loop(numbers) ? kHeaderBytes + panels_of(numbers).bytes() : 0;
  }

  void run(const Context& context) const override {
    const View a = a_.view(context), b = b_.view(context), c = c_.view(context);
    const int64_t count = c.sizes[0], rows = c.sizes[1], columns = c.sizes[2];
    const Panels panels = panels_of(context.numbers);
    const float* packed = nullptr;
    const auto gemm = [&](int64_t batch) {
      Gemm p{.a = matrix_of(a, batch),
             .b = packed != nullptr ? panels.at(packed) : matrix_of(b, batch),
             .c = reinterpret_cast<float*>(c.data + batch * c.strides[0] * ir::size_of(c.dtype)),
             .ldc = columns,
             .rows = rows,
             .columns = columns,
             .depth = a.sizes[2],
             .epilogue = epilogue(context),
             .in_pairs = panels.paired,
             .in_doubles = in_doubles_};
      return is_column(context.numbers) ? as_row(std::move(p)) : p;
    };
    if (const int64_t parts = split_of(context.numbers, context.threads); parts > 0)
      return multiply_deep(gemm(0), parts, context.threads, context.scratch);
    if (count > 1 && is_tiny(gemm(0))) {
      const bool swapped = is_column(context.numbers);
      return multiply_tiny(gemm(0), count, (swapped ? b : a).strides[0],
                           (swapped ? a : b).strides[0], context.threads);
    }
    packed = is_packed_for_loop(context.numbers) ? packed_for_loop(context, panels)
                                                 : cached(context, panels);
    multiply_all(count, gemm, context.threads, context.scratch);
  }

  std::string describe(const int64_t* numbers) const override {
    return "matmul " + to_string({a_.sizes(numbers), 3}) + " " + to_string({b_.sizes(numbers), 3}) +
           describe_epilogue(numbers);
  }

 private:
  // The kept memory starts with the address of the panels, which follow unless they are cached.
  static constexpr int64_t kHeaderBytes = 64;

  Panels panels_of(const int64_t* numbers) const {
    return {b_.sizes(numbers)[1], b_.sizes(numbers)[2], in_pairs_};
  }

  bool is_column(const int64_t* numbers) const {
    return !in_pairs_ && c_.sizes(numbers)[2] == 1 && c_.sizes(numbers)[1] > 1;
  }

  // Whether a few vectors meet a matrix that has a contiguous row for each step along K.
  bool streams_rows(const int64_t* numbers) const {
    if (in_pairs_ || numbers[rounds_] > 1) return false;
    if (is_column(numbers)) return a_.strides(numbers)[1] == 1;
    return c_.sizes(numbers)[1] <= kFewRows && b_.strides(numbers)[2] == 1;
  }

  // As `depth_parts`. A B that may be kept in panels is split only if one thread would split it
  // too.
  int64_t split_of(const int64_t* numbers, int threads) const {
    const int64_t* c = c_.sizes(numbers);
    const bool may_keep = (constant_b_ >= 0 && c[1] < many_rows(threads)) || numbers[rounds_] > 1;
    if (c[0] != 1) return 0;
    const int64_t depth = a_.sizes(numbers)[2];
    if (depth_parts(c[1], c[2], depth, 1) > 0) return depth_parts(c[1], c[2], depth, threads);
    if (streams_rows(numbers)) return row_parts(depth, threads);
    return may_keep || is_column(numbers) ? 0 : depth_parts(c[1], c[2], depth, threads);
  }

  bool can_use_panels(const int64_t* numbers) const {
    return !in_doubles_ && !is_column(numbers) && split_of(numbers, 1) == 0;
  }

  // Returns the packed copy of B that is kept with its buffer, if there is one.
  const float* cached(const Context& context, const Panels& panels) const {
    const View b = b_.view(context);
    if (constant_b_ < 0 || b.strides[0] != 0 || !can_use_panels(context.numbers) ||
        !is_worth_caching(panels, b.dtype, a_.sizes(context.numbers)[1], context.threads)) {
      return nullptr;
    }
    runtime::Buffer& buffer = context.execution.buffer(constant_b_);
    return packed_weights(buffer,
                          {b.data - address_of(buffer), static_cast<int64_t>(b.dtype),
                           panels.paired, panels.depth, panels.columns, b.strides[1], b.strides[2]},
                          panels.bytes(),
                          [&](float* to) { panels.pack(matrix_of(b, 0), to, context.threads); });
  }

  bool is_packed_for_loop(const int64_t* numbers) const {
    // A GEMM with few rows could read B unpacked, so packing takes more rounds to pay off.
    const int64_t least_rounds = a_.sizes(numbers)[1] > kFewRows ? 2 : 16;
    return numbers[rounds_] >= least_rounds && b_.sizes(numbers)[0] == 1 && can_use_panels(numbers);
  }

  const float* packed_for_loop(const Context& context, const Panels& panels) const {
    const float*& packed = *reinterpret_cast<const float**>(context.kept);
    if (context.round > 0) return packed;
    packed = cached(context, panels);
    if (packed != nullptr) return packed;
    auto* const own = reinterpret_cast<float*>(context.kept + kHeaderBytes);
    panels.pack(matrix_of(b_.view(context), 0), own, context.threads);
    return packed = own;
  }

  Array a_, b_, c_;
  int64_t constant_b_;
  int rounds_;  // a position among the numbers
  bool in_pairs_, in_doubles_;
};

const LibraryTable kTable = {{.op = ir::kMatmul,
                              .make = make_step<MatmulStep>,
                              .can_round_weight = [](const ir::Node&) { return true; }}};

}  // namespace
}  // namespace tarry::cpu
