// Sorts each row. A stable sort goes by insertion if the row is short, and otherwise by radix,
// lowest byte first.
#include "ir/library/sort.h"

#include <atomic>
#include <utility>

#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/sort/introsort.h"

namespace tarry::cpu {
namespace {

using Histogram = std::array<int64_t, 256>;

// How a matrix is divided between threads, and the scratch memory that this takes.
struct Partition {
  Partition(const int64_t* sizes, ir::DType dtype, bool stable, int threads)
      : rows(sizes[0]),
        length(sizes[1]),
        wide(ir::size_of(dtype) == 8 || length > UINT32_MAX),
        tasks(std::clamp<int64_t>(rows * length / kLeastSortTask, 1, threads)) {
    // With few rows and long ones, the threads share the radix sort of one row at a time.
    const int64_t within = std::min<int64_t>(length / (4 * kLeastSortTask), threads);
    if (stable && within > rows) chunks = within;
    tasks = chunks > 1 ? 1 : std::min(tasks, rows);
  }

  int64_t task_bytes() const {
    return round_up(chunks * sizeof(Histogram) + 2 * length * (wide ? 16 : 8), 64);
  }

  int64_t rows, length;
  bool wide;           // keys and indices have 64 bits instead of 32
  int64_t tasks;       // each sorts whole rows
  int64_t chunks = 1;  // of a row, each for one thread
};

template <typename Element, typename Key>
class RowSorter {
 public:
  RowSorter(const Partition& partition, bool stable, bool descending, char* scratch)
      : length_(partition.length),
        chunks_(partition.chunks),
        stable_(stable),
        flip_(descending ? ~Key{0} : 0),
        counts_(reinterpret_cast<Histogram*>(scratch)),
        items_(reinterpret_cast<Item*>(counts_ + chunks_)),
        spare_(items_ + length_) {}

  // Elements are copied as `Bits`, so that a NaN keeps its payload.
  template <typename Bits>
  void sort(const Bits* in, Bits* values, int64_t* indices) {
    const auto key_at = [in, flip = flip_](int64_t i) {
      return key_of<Key>(Element::load(reinterpret_cast<const char*>(in), i)) ^ flip;
    };
    std::atomic<Key> varying = 0;
    for_each_chunk([&](Range range, int64_t) {
      const Key first = key_at(0);
      Key differences = 0;
      for (int64_t i = range.begin; i < range.end; ++i) {
        items_[i] = {key_at(i), static_cast<Key>(i)};
        differences |= items_[i].key ^ first;
      }
      if (stable_ && length_ > kLongestInsertion) varying |= differences;
    });
    if (!stable_ || length_ <= kLongestLeaf) {
      introsort(items_, length_);
    } else if (length_ <= kLongestInsertion) {
      insertion_sort();
    } else {
      for (int shift = 0; shift < 8 * int{sizeof(Key)}; shift += 8) {
        if ((varying >> shift & 255) != 0) radix_pass(shift);
      }
    }
    for_each_chunk([&](Range range, int64_t) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        indices[i] = static_cast<int64_t>(items_[i].index);
        values[i] = in[items_[i].index];
      }
    });
  }

 private:
  // Beyond this length, inserting takes longer than the radix passes' sums over 256 counts.
  static constexpr int64_t kLongestInsertion = 12 * sizeof(Key);

  using Item = SortItem<Key>;

  void for_each_chunk(const auto& body) const {
    if (chunks_ == 1) return body(Range{0, length_}, 0);
    parallel_for(chunks_, static_cast<int>(chunks_),
                 [&](int64_t chunk, int) { body(share_of(length_, chunks_, chunk), chunk); });
  }

  void insertion_sort() {
    for (Item *next = items_ + 1, *end = items_ + length_; next != end; ++next) {
      const Item item = *next;
      Item* place = next;
      for (; place != items_ && item.key < place[-1].key; --place) *place = place[-1];
      *place = item;
    }
  }

  void radix_pass(int shift) {
    for_each_chunk([this, shift](Range range, int64_t chunk) {
      Histogram& counts = counts_[chunk] = {};
      for (const Item& item : std::span(items_ + range.begin, range.size()))
        ++counts[item.key >> shift & 255];
    });
    // Among equal bytes, earlier chunks come first. That keeps the sort stable.
    for (int64_t byte = 0, start = 0, chunks = chunks_; byte < 256; ++byte) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk)
        start += std::exchange(counts_[chunk][byte], start);
    }
    for_each_chunk([this, shift](Range range, int64_t chunk) {
      Histogram& next = counts_[chunk];
      Item* const to = spare_;
      for (const Item& item : std::span(items_ + range.begin, range.size()))
        to[next[item.key >> shift & 255]++] = item;
    });
    std::swap(items_, spare_);
  }

  int64_t length_, chunks_;
  bool stable_;
  Key flip_;
  Histogram* counts_;
  Item *items_, *spare_;
};

class SortStep : public Step {
 public:
  explicit SortStep(const LibraryCall& call)
      : dtype_(call.inputs[0].dtype),
        stable_(call.node.op == ir::kStableSort),
        descending_(call.node.as<ir::SortAttrs>().descending),
        input_(call.rows_of(call.inputs[0])),
        values_(call.rows_of(call.results[0])),
        indices_(call.rows_of(call.results[1])) {}

  int64_t work(const int64_t* numbers) const override {
    return input_.sizes(numbers)[0] * input_.sizes(numbers)[1] * kSortWork;
  }

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const Partition partition(input_.sizes(numbers), dtype_, stable_, threads);
    return partition.tasks * partition.task_bytes();
  }

  void run(const Context& context) const override {
    const Partition partition(input_.sizes(context.numbers), dtype_, stable_, context.threads);
    ir::with_element(dtype_, [&]<typename Element>(Element) {
      partition.wide ? sort_rows<Element, uint64_t>(context, partition)
                     : sort_rows<Element, uint32_t>(context, partition);
    });
  }

  std::string describe(const int64_t* numbers) const override {
    return "sort " + to_string({input_.sizes(numbers), 2});
  }

 private:
  template <typename Element, typename Key>
  void sort_rows(const Context& context, const Partition& partition) const {
    using Bits = std::array<char, sizeof(typename Element::Stored)>;
    const auto* in = reinterpret_cast<const Bits*>(input_.view(context).data);
    auto* values = reinterpret_cast<Bits*>(values_.view(context).data);
    auto* indices = reinterpret_cast<int64_t*>(indices_.view(context).data);
    parallel_for(partition.tasks, context.threads, [&](int64_t task, int) {
      RowSorter<Element, Key> sorter(partition, stable_, descending_,
                                     context.scratch + task * partition.task_bytes());
      const Range rows = share_of(partition.rows, partition.tasks, task);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t at = row * partition.length;
        sorter.sort(in + at, values + at, indices + at);
      }
    });
  }

  ir::DType dtype_;
  bool stable_, descending_;
  Array input_, values_, indices_;
};

const LibraryTable kTable = {{ir::kStableSort, make_step<SortStep>, is_row_major},
                             {ir::kUnstableSort, make_step<SortStep>, is_row_major}};

}  // namespace
}  // namespace tarry::cpu
