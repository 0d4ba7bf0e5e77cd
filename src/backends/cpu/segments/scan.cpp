// Running sums and products, which are kept in doubles or 64-bit integers.
#include "ir/library/scan.h"

#include "backends/cpu/exec/library_steps.h"

namespace tarry::cpu {
namespace {

constexpr int64_t kColumns = 256, kLeastTask = 8192;

// Neighbouring columns of a [rows, length, columns] array, over a part of the length.
struct Strip {
  int64_t first, length, width, stride;
};

template <ir::Combine kCombine, typename Element>
struct Scanner {
  using Wide = typename Element::Wide;
  using Totals = std::array<Wide, kColumns>;

  // Carries `totals` through the strip. Without an `out`, it only finds them.
  static void scan(const char* in, char* out, Strip s, Wide* __restrict totals) {
    const auto advance = [=](Wide& total, int64_t i) {
      total = ir::combined(kCombine, total, Element::load(in, i));
      if (out != nullptr) Element::store(out, i, total);
    };
    // A few columns are faster one by one, with the total in a register.
    if (s.width < 4) {
      for (int64_t j = 0; j < s.width; ++j) {
        Wide total = totals[j];
        for (int64_t i = 0; i < s.length; ++i) advance(total, s.first + i * s.stride + j);
        totals[j] = total;
      }
      return;
    }
    for (int64_t i = 0; i < s.length; ++i) {
      for (int64_t j = 0; j < s.width; ++j) advance(totals[j], s.first + i * s.stride + j);
    }
  }

  static void scan_rows(const char* in, char* out, Range rows, int64_t length) {
    for (int64_t i = rows.begin * length; i < rows.end * length;) {
      Wide total = ir::identity<Wide>(kCombine);
      for (const int64_t end = i + length; i < end; ++i)
        Element::store(out, i, total = ir::combined(kCombine, total, Element::load(in, i)));
    }
  }

  void run(const Context& context) const {
    const int64_t rows = in.sizes[0], length = in.sizes[1], columns = in.sizes[2];
    const int64_t across = ceil_div(columns, kColumns), strips = rows * across;
    const int64_t tasks =
        std::clamp<int64_t>(rows * length * columns / kLeastTask, 1, context.threads);
    const auto strip = [&](int64_t row, int64_t block) {
      const int64_t column = block * kColumns;
      return Strip{row * length * columns + column, length, std::min(kColumns, columns - column),
                   columns};
    };
    // A product is not divided, as a part of it may overflow where the whole does not.
    if (kCombine == ir::Combine::Sum && 2 * strips <= tasks) {
      for (int64_t i = 0; i < strips; ++i) divide(strip(i / across, i % across), tasks, context);
      return;
    }
    parallel_for(tasks, context.threads, [&](int64_t task, int) {
      const Range own = share_of(strips, tasks, task);
      if (columns == 1) return scan_rows(in.data, out.data, own, length);
      Totals totals;
      for (int64_t i = own.begin; i < own.end; ++i) {
        const Strip s = strip(i / across, i % across);
        std::fill_n(totals.begin(), s.width, ir::identity<Wide>(kCombine));
        scan(in.data, out.data, s, totals.data());
      }
    });
  }

  // There is one part more than there are tasks. The first pass scans the first part, and only sums
  // those in the middle. The second scans all but the first, each from the sum of those before it.
  void divide(Strip whole, int64_t tasks, const Context& context) const {
    auto* const totals = reinterpret_cast<Totals*>(context.scratch);
    const auto pass = [&](int64_t part, char* to, Totals& carried) {
      const Range range = share_of(whole.length, tasks + 1, part);
      scan(in.data, to,
           {whole.first + range.begin * whole.stride, range.size(), whole.width, whole.stride},
           carried.data());
    };
    parallel_for(tasks, context.threads,
                 [&](int64_t i, int) { pass(i, i == 0 ? out.data : nullptr, totals[i] = {}); });
    for (int64_t i = 1; i < tasks; ++i) {
      for (int64_t j = 0; j < whole.width; ++j)
        totals[i][j] = ir::combined(kCombine, totals[i - 1][j], totals[i][j]);
    }
    parallel_for(tasks, context.threads, [&](int64_t i, int) { pass(i + 1, out.data, totals[i]); });
  }

  View in, out;
};

Array around_axis(const Access& access, int axis, Numbers& numbers) {
  const ir::Shape& shape = access.window.sizes;
  ir::Window window = ir::row_major({ir::numel({shape.begin(), shape.begin() + axis}), shape[axis],
                                     ir::numel({shape.begin() + axis + 1, shape.end()})});
  window.offset = access.window.offset;
  return {{access.storage, access.dtype, window}, numbers};
}

class ScanStep : public Step {
 public:
  explicit ScanStep(const LibraryCall& call)
      : attrs_(call.node.as<ir::ScanAttrs>()),
        input_(around_axis(call.inputs[0], attrs_.axis, call.numbers)),
        result_(around_axis(call.results[0], attrs_.axis, call.numbers)) {}

  int64_t work(const int64_t* numbers) const override {
    const int64_t* sizes = input_.sizes(numbers);
    return sizes[0] * sizes[1] * sizes[2] * 16;
  }

  int64_t scratch_bytes(const int64_t*, int threads) const override {
    return 8 * kColumns * threads;
  }

  void run(const Context& context) const override {
    const View in = input_.view(context), out = result_.view(context);
    ir::with_element(in.dtype, [&]<typename Element>(Element) {
      attrs_.combine == ir::Combine::Sum
          ? Scanner<ir::Combine::Sum, Element>{in, out}.run(context)
          : Scanner<ir::Combine::Product, Element>{in, out}.run(context);
    });
  }

  std::string describe(const int64_t* numbers) const override {
    return "scan " + to_string({input_.sizes(numbers), 3});
  }

 private:
  ir::ScanAttrs attrs_;
  Array input_, result_;
};

const LibraryTable kTable = {{ir::kScan, make_step<ScanStep>, is_row_major}};

}  // namespace
}  // namespace tarry::cpu
