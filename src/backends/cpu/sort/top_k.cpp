#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/sort/keys.h"
#include "ir/library/sort.h"

namespace tarry::cpu {
namespace {

using Item = SortItem<uint64_t>;

// Leaves the best `k` in front, as `ir::select_top` does.
template <typename Element>
void select_top(const char* row, int64_t length, int64_t k, const ir::TopKAttrs& attrs,
                Item* items) {
  const uint64_t flip = attrs.largest ? ~uint64_t{0} : 0;
  const auto item_at = [=](int64_t i) {
    return Item{key_of<uint64_t>(Element::load(row, i)) ^ flip, static_cast<uint64_t>(i)};
  };
  if (!ir::selects_by_heap(k, length)) {
    for (int64_t i = 0; i < length; ++i) items[i] = item_at(i);
    return ir::select_top(items, length, k, attrs.sorted, std::less());
  }
  // Few elements ever enter the heap, so the others are only compared with its worst.
  for (int64_t i = 0; i < k; ++i) items[i] = item_at(i);
  std::make_heap(items, items + k);
  for (int64_t i = k; i < length; ++i) {
    const auto worst = Element::load(row, static_cast<int64_t>(items[0].index));
    if (attrs.largest) {
      while (i + 1 < length && Element::load(row, i) <= worst) ++i;
    } else {
      while (i + 1 < length && Element::load(row, i) >= worst) ++i;
    }
    items[k] = item_at(i);
    if (items[k] < items[0]) std::pop_heap(items, items + k + 1);
  }
  std::sort_heap(items, items + k);
}

class TopKStep : public Step {
 public:
  explicit TopKStep(const LibraryCall& call)
      : attrs_(call.node.as<ir::TopKAttrs>()),
        input_(call.rows_of(call.inputs[0])),
        values_(call.rows_of(call.results[0])),
        indices_(call.rows_of(call.results[1])) {}

  int64_t work(const int64_t* numbers) const override {
    return input_.sizes(numbers)[0] * input_.sizes(numbers)[1] * kSortWork;
  }

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    return tasks(numbers, threads) * task_bytes(numbers);
  }

  void run(const Context& context) const override {
    const View in = input_.view(context), values = values_.view(context);
    auto* const indices = reinterpret_cast<int64_t*>(indices_.view(context).data);
    const int64_t length = in.sizes[1], k = values.sizes[1];
    const int64_t count = tasks(context.numbers, context.threads);
    ir::with_element(in.dtype, [&]<typename Element>(Element) {
      using Bits = std::array<char, sizeof(typename Element::Stored)>;
      parallel_for(count, context.threads, [&](int64_t task, int) {
        auto* items = reinterpret_cast<Item*>(context.scratch + task * task_bytes(context.numbers));
        const Range rows = share_of(in.sizes[0], count, task);
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          const Bits* from = reinterpret_cast<const Bits*>(in.data) + row * length;
          select_top<Element>(from->data(), length, k, attrs_, items);
          for (int64_t i = 0; i < k; ++i) {
            indices[row * k + i] = static_cast<int64_t>(items[i].index);
            reinterpret_cast<Bits*>(values.data)[row * k + i] = from[items[i].index];
          }
        }
      });
    });
  }

  std::string describe(const int64_t* numbers) const override {
    return "top_k " + to_string({input_.sizes(numbers), 2});
  }

 private:
  int64_t tasks(const int64_t* numbers, int threads) const {
    const int64_t* sizes = input_.sizes(numbers);
    return std::clamp<int64_t>(sizes[0] * sizes[1] / kLeastSortTask, 1,
                               std::min<int64_t>(threads, sizes[0]));
  }

  int64_t task_bytes(const int64_t* numbers) const {
    const int64_t length = input_.sizes(numbers)[1], k = values_.sizes(numbers)[1];
    return round_up(sizeof(Item) * (ir::selects_by_heap(k, length) ? k + 1 : length), 128);
  }

  ir::TopKAttrs attrs_;
  Array input_, values_, indices_;
};

const LibraryTable kTable = {{ir::kTopK, make_step<TopKStep>, is_row_major}};

}  // namespace
}  // namespace tarry::cpu
