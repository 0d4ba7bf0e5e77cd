#include "ir/library/bag_sum.h"

#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/simd/chosen.h"

namespace tarry::cpu {
namespace {

class BagSumStep : public Step {
 public:
  explicit BagSumStep(const LibraryCall& call)
      : table_(call.input(0)), ids_(call.input(1)), starts_(call.input(2)), sums_(call.result()) {
    if (call.inputs.size() > 3) weights_ = call.input(3);
  }

  int64_t work(const int64_t* numbers) const override {
    return ids_.sizes(numbers)[0] * (sums_.sizes(numbers)[1] + 16);
  }

  void run(const Context& context) const override {
    const View table = table_.view(context), ids = ids_.view(context), sums = sums_.view(context);
    const auto* starts = reinterpret_cast<const int64_t*>(starts_.view(context).data);
    const int64_t bags = sums.sizes[0], columns = sums.sizes[1], count = ids.sizes[0];
    const int64_t tasks = context.threads == 1 ? 1 : 4 * context.threads;
    parallel_for(tasks, context.threads, [&](int64_t task, int) {
      Bag bag{.table = table.floats(),
              .rows = table.sizes[0],
              .columns = columns,
              .ld = table.strides[0],
              .ids = reinterpret_cast<const int64_t*>(ids.data),
              .id_count = count,
              .weights = weights_ ? weights_->view(context).floats() : nullptr};
      const auto sum_bag = simd().sum_bag;
      const Range own = share_of(bags, tasks, task);
      for (int64_t i = own.begin; i < own.end; ++i) {
        bag.begin = std::max<int64_t>(starts[i], 0);
        bag.end = i + 1 < bags ? std::min(starts[i + 1], count) : count;
        bag.sum = sums.floats() + i * columns;
        sum_bag(bag);
      }
    });
  }

  std::string describe(const int64_t* numbers) const override {
    return "bag_sum " + to_string({ids_.sizes(numbers), 1}) + " " +
           to_string({sums_.sizes(numbers), 2});
  }

 private:
  Array table_, ids_, starts_, sums_;
  std::optional<Array> weights_;
};

bool has_contiguous_rows(const ir::Node&, size_t, const ir::Window& window) {
  return window.sizes.back() == 1 || window.strides.back() == 1;
}

const LibraryTable kTable = {{ir::kBagSum, make_step<BagSumStep>, has_contiguous_rows}};

}  // namespace
}  // namespace tarry::cpu
