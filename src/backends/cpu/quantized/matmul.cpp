// Products with a quantised weight. There are three ways, by the left matrix:
// - A few rows meet the weights as these come from memory.
// - More rows of floats go through the usual GEMM, which decodes the weights as it packs them.
// - More rows of codes go through a GEMM of integers.
#include <utility>

#include "backends/cpu/gemm/gemm_step.h"
#include "backends/cpu/quantized/weight.h"
#include "ir/library/quantized_matmul.h"

namespace tarry::cpu {
namespace {

// Up to here, decoding the weights again for each few rows is quicker than packing them.
constexpr int64_t kMostUnpackedRows = 16, kMostUnpackedCodeRows = 2;
constexpr int64_t kColumnBlock = 32;  // whose scales are widened together
constexpr int64_t kStripRows = 48;    // after which the epilogue runs
// Rows of codes that stay in the L2 cache while the panels pass. Each such block packs them again.
constexpr int64_t kRowBlockBytes = 256 << 10;
// Below this many multiply-adds, a second thread does not pay.
constexpr int64_t kParallelProducts = 200'000;

struct Sizes {
  int64_t rows, columns, depth, group;
  int bits;

  int64_t groups() const { return ceil_div(depth, group); }
  int64_t padded_depth() const { return round_up(depth, ir::kCodeBlock); }
  // A product with few rows is bound by reading the weight.
  int64_t work() const { return std::max<int64_t>(rows, 8) * columns * depth; }
  int threads(int most) const { return threads_for(work(), kParallelProducts, most); }
};

// Hands out parts of a step's scratch memory. Without any, it only adds up their sizes.
class Scratch {
 public:
  explicit Scratch(char* memory) : memory_(memory) {}

  template <typename T>
  T* take(int64_t count) {
    const int64_t at = std::exchange(used_, used_ + round_up(count * int64_t{sizeof(T)}, 64));
    return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + at) : nullptr;
  }
  int64_t used() const { return used_; }

 private:
  char* memory_;
  int64_t used_ = 0;
};

// The product of a weight that is not packed, and a few rows of floats or of codes with scales.
class FewRows {
 public:
  FewRows(const Sizes& n, bool takes_codes, int threads, Scratch& scratch)
      : n_(n),
        takes_codes_(takes_codes),
        threads_(n.threads(threads)),
        lda_(takes_codes ? kRowParts * round_up(n.depth, 64) / 4 : n.padded_depth() + 16),
        scale_floats_(2 * kColumnBlock * n.groups()),
        a_(scratch.take<float>(n.rows * lda_)),
        scales_(scratch.take<float>(threads * scale_floats_)) {}

  void prepare(const Matrix& a, const Matrix& scales, const Codes& b) const {
    for (int64_t i = 0; i < n_.rows; ++i) {
      if (takes_codes_) {
        scales.copy({i, i + 1}, {0, n_.groups()}, scales_, 0, false);
        const auto* codes = reinterpret_cast<const int8_t*>(a.from(i, 0).strided.data);
        integer_kernel(b.bits).prepare_row(codes, scales_, b, quads(i));
      } else {
        a.copy({i, i + 1}, {0, n_.depth}, a_ + i * lda_, 0, false);
        std::fill(a_ + i * lda_ + n_.depth, a_ + i * lda_ + n_.padded_depth(), 0.0F);
      }
    }
  }

  void run(const QuantizedWeight& b, float* c, const Epilogue& epilogue) const {
    // There are more tasks than threads if they are long, because a thread may start late.
    const int64_t tasks =
        threads_ * std::clamp<int64_t>(n_.columns * n_.depth / threads_ >> 17, 1, 8);
    parallel_for(tasks, threads_, [&](int64_t task, int thread) {
      const Range share = share_of(n_.columns, tasks, task, 16);
      for_blocks(share, kColumnBlock, [&](Range columns) {
        const Codes codes =
            b.part(columns, {0, n_.groups()}, false, scales_ + thread * scale_floats_);
        b.prefetch_scales({columns.end, std::min(columns.end + kColumnBlock, n_.columns)});
        float* const to = c + columns.begin;
        if (!takes_codes_)
          return quantized_kernels().multiply_few(n_.rows, a_, lda_, codes, to, n_.columns);
        for (int64_t i = 0; i < n_.rows; ++i)
          integer_kernel(codes.bits).multiply_row(quads(i), codes, to + i * n_.columns);
      });
      if (share.size() > 0) epilogue({0, n_.rows}, share);
    });
  }

 private:
  uint32_t* quads(int64_t row) const { return reinterpret_cast<uint32_t*>(a_ + row * lda_); }

  Sizes n_;
  bool takes_codes_;
  int threads_;
  int64_t lda_, scale_floats_;
  float *a_, *scales_;
};

class IntegerRows {
 public:
  IntegerRows(const Sizes& n, int threads, Scratch& scratch)
      : n_(n),
        threads_(n.threads(threads)),
        panel_quads_(n.padded_depth() / 4 * simd().panel_width),
        scale_floats_(n.groups() * simd().panel_width),
        a_{scratch.take<uint32_t>(n.rows * ceil_div(n.depth, 4)),
           scratch.take<Spill>(n.rows * (ceil_div(n.depth, 4) + 1)),
           scratch.take<uint32_t>(n.rows * n.groups()),
           scratch.take<float>(n.rows * n.groups()),
           ceil_div(n.depth, 4),
           ceil_div(n.group, 4),
           n.groups()},
        panels_(scratch.take<uint32_t>(threads * panel_quads_)),
        scales_(scratch.take<float>(threads * scale_floats_)) {}

  void prepare(const View& codes, const Matrix& scales) const {
    const int64_t tasks = threads_for(n_.rows * n_.depth, 16384, threads_);
    parallel_for(tasks, threads_, [&](int64_t task, int) {
      const Range rows = share_of(n_.rows, tasks, task);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        kernel_.prepare(reinterpret_cast<const uint8_t*>(codes.data) + row * codes.strides[0],
                        n_.depth, n_.bits, from(row));
      }
      if (scales.strided.data != nullptr)
        scales.copy(rows, {0, a_.groups}, from(rows.begin).scales, a_.groups, false);
    });
  }

  void run(const QuantizedWeight& b, float* c, const Epilogue& epilogue) const {
    const int64_t width = simd().panel_width, panels = ceil_div(n_.columns, width);
    const int64_t most_rows = std::max(kRowBlockBytes / n_.depth, 2 * kStripRows);
    int64_t down = ceil_div(n_.rows, most_rows);
    while (down * panels < 2 * threads_ && n_.rows > 2 * down * kStripRows) down *= 2;
    parallel_for(down * panels, threads_, [&](int64_t task, int thread) {
      const Range rows = share_of(n_.rows, down, task / panels, kernel_.tile_rows);
      const Range columns = share_of(n_.columns, panels, task % panels, width);
      uint32_t* const panel = panels_ + thread * panel_quads_;
      const Codes codes =
          b.scales.strided.data != nullptr
              ? b.part(columns, {0, a_.groups}, true, scales_ + thread * scale_floats_)
              : b.part(columns);
      quantized_kernels().pack_quads(codes, panel);
      for_blocks(rows, kStripRows, [&](Range strip) {
        kernel_.multiply({strip.size(), columns.size(), from(strip.begin), panel, codes.scales,
                          c + strip.begin * n_.columns + columns.begin, n_.columns});
        epilogue(strip, columns);
      });
    });
  }

 private:
  QuadRows from(int64_t row) const {
    QuadRows rest = a_;
    rest.quads += row * a_.depth, rest.spills += row * (a_.depth + 1);
    rest.offsets += row * a_.groups, rest.scales += row * a_.groups;
    return rest;
  }

  Sizes n_;
  const IntegerKernel& kernel_ = integer_kernel(n_.bits);
  int threads_;
  int64_t panel_quads_, scale_floats_;
  QuadRows a_;
  uint32_t* panels_;
  float* scales_;
};

class QuantizedMatmulStep : public GemmStep {
 public:
  explicit QuantizedMatmulStep(const LibraryCall& call)
      : attrs_(call.node.as<ir::QuantizedAttrs>()),
        result_(call.result()),
        group_(call.numbers.add({attrs_.group})),
        takes_codes_(call.inputs[0].dtype == ir::DType::I8),
        bits_(call.inputs[1].dtype == ir::DType::I8 ? 8 : 4) {
    for (int i = 0; i < std::ssize(call.inputs); ++i) inputs_.push_back(call.input(i));
    matrix = call.results[0];
  }

  int64_t work(const int64_t* numbers) const override { return sizes(numbers).work(); }

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const Sizes n = sizes(numbers);
    if (!takes_codes_ && !has_few_rows(n)) return threads * workspace_bytes();
    Scratch scratch(nullptr);
    has_few_rows(n) ? void(FewRows(n, takes_codes_, threads, scratch))
                    : void(IntegerRows(n, threads, scratch));
    return scratch.used();
  }

  void run(const Context& context) const override {
    const Sizes n = sizes(context.numbers);
    const auto matrix_of = [&](int input) -> Matrix {
      if (input < 0) return {};
      const View view = inputs_[input].view(context);
      return {{view.data, view.dtype, view.strides[0], view.strides[1]}};
    };
    const View codes = inputs_[1].view(context);
    QuantizedWeight b;
    b.codes = {reinterpret_cast<const uint8_t*>(codes.data),
               codes.strides[0],
               bits_,
               n.columns,
               n.depth,
               n.group};
    b.codes.rounds = attrs_.rounds;
    b.scales = matrix_of(attrs_.scales), b.zeros = matrix_of(attrs_.zeros);
    float* const c = result_.view(context).floats();
    Scratch scratch(context.scratch);
    if (has_few_rows(n)) {
      const FewRows rows(n, takes_codes_, context.threads, scratch);
      rows.prepare(matrix_of(0), matrix_of(attrs_.left_scales), b.codes);
      rows.run(b, c, epilogue(context));
    } else if (takes_codes_) {
      const IntegerRows rows(n, context.threads, scratch);
      rows.prepare(inputs_[0].view(context), matrix_of(attrs_.left_scales));
      rows.run(b, c, epilogue(context));
    } else {
      const auto gemm = [&](int64_t) {
        return Gemm{matrix_of(0), b.matrix(), c,     n.columns,        n.rows,
                    n.columns,    n.depth,    false, epilogue(context)};
      };
      multiply_all(1, gemm, context.threads, context.scratch);
    }
  }

  std::string describe(const int64_t* numbers) const override {
    const Sizes n = sizes(numbers);
    return "quantized_matmul " + std::string(takes_codes_ ? "int8 " : "") +
           to_string(std::array{n.rows, n.depth}) + " int" + std::to_string(bits_) + " " +
           to_string(std::array{n.depth, n.columns}) + describe_epilogue(numbers);
  }

 private:
  // Sums without scales have to stay integers, which only the packed kernel keeps them.
  bool has_few_rows(const Sizes& n) const {
    return takes_codes_ ? attrs_.scales >= 0 && n.rows <= kMostUnpackedCodeRows
                        : n.rows <= kMostUnpackedRows;
  }

  Sizes sizes(const int64_t* numbers) const {
    const int64_t* a = inputs_[0].sizes(numbers);
    return {a[0], inputs_[1].sizes(numbers)[0], a[1], numbers[group_], bits_};
  }

  ir::QuantizedAttrs attrs_;
  std::vector<Array> inputs_;
  Array result_;
  int group_;  // a position among the numbers
  bool takes_codes_;
  int bits_;
};

bool has_adjacent_codes(const ir::Node& node, size_t input, const ir::Window& window) {
  return ir::is_float(node.inputs[input].dtype) || window.sizes[1] == 1 || window.strides[1] == 1;
}

const LibraryTable kTable = {
    {ir::kQuantizedMatmul, make_step<QuantizedMatmulStep>, has_adjacent_codes}};

}  // namespace
}  // namespace tarry::cpu
