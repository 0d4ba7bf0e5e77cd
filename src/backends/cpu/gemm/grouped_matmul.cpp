#include "ir/library/grouped_matmul.h"

#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/gemm/paired.h"

namespace tarry::cpu {
namespace {

class GroupedMatmulStep : public Step {
 public:
  explicit GroupedMatmulStep(const LibraryCall& call)
      : a_(call.input(0)),
        b_(call.input(1)),
        ends_(call.input(2)),
        c_(call.result()),
        b_rank_(call.inputs[1].window.rank()) {}

  int64_t work(const int64_t* numbers) const override {
    const int64_t* a = a_.sizes(numbers);
    return std::max<int64_t>(a[0], 8) * a[1] * b_.sizes(numbers)[b_rank_ - 1];
  }

  int64_t scratch_bytes(const int64_t*, int threads) const override {
    return threads * workspace_bytes();
  }

  void run(const Context& context) const override {
    const View a = a_.view(context), b = b_.view(context), ends = ends_.view(context);
    const bool by_rows = b_rank_ == 3;
    const int64_t rows = a.sizes[0], depth = a.sizes[1], columns = b.sizes[b_rank_ - 1];
    const Matrix left{{a.data, a.dtype, a.strides[0], a.strides[1]}},
        right{{b.data, b.dtype, b.strides[b_rank_ - 2], b.strides[b_rank_ - 1]}};
    float* const c = c_.view(context).floats();
    Range group{0, 0};
    for (int64_t i = 0; i < ends.sizes[0]; ++i) {
      const int64_t end = reinterpret_cast<const int32_t*>(ends.data)[i * ends.strides[0]];
      group = {group.end, std::clamp(end, group.end, by_rows ? rows : depth)};
      Gemm p{left,    right, c,     columns, rows,
             columns, depth, false, {},      multiplies_in_pairs(a.dtype)};
      if (by_rows) {
        p.a = left.from(group.begin, 0), p.c = p.c_at(group.begin, 0), p.rows = group.size();
        p.b.strided.data += i * b.strides[0] * ir::size_of(b.dtype);
      } else {
        p.a = left.from(0, group.begin), p.b = right.from(group.begin, 0);
        p.c = p.c_at(i * rows, 0), p.depth = group.size();
      }
      if (group.size() == 0) {
        std::fill_n(p.c, p.rows * columns, 0.0F);
      } else {
        multiply_all(1, [&](int64_t) { return p; }, context.threads, context.scratch);
      }
    }
    if (by_rows) std::fill(c + group.end * columns, c + rows * columns, 0.0F);
  }

  std::string describe(const int64_t* numbers) const override {
    return "grouped_matmul " + to_string({a_.sizes(numbers), 2}) + " " +
           to_string({b_.sizes(numbers), static_cast<size_t>(b_rank_)});
  }

 private:
  Array a_, b_, ends_, c_;
  int b_rank_;
};

const LibraryTable kTable = {{ir::kGroupedMatmul, make_step<GroupedMatmulStep>}};

}  // namespace
}  // namespace tarry::cpu
