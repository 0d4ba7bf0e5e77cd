#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/gemm/doubles.h"
#include "backends/cpu/gemm/paired.h"
#include "backends/cpu/machine/topology.h"

namespace tarry::cpu {
namespace {

// A block of B stays in the L2 cache while a few rows of A at a time, in L1, sweep across it.
constexpr int64_t kMostBlockFloats = 192 << 10;
constexpr int64_t kBufferFloats = 37 << 10;  // for any microkernel's block of A
constexpr int64_t kMostColumns = 1024, kSumFloats = 32 * (kMostColumns + 16);
constexpr int64_t kLeastColumnsForCopies = 256;
constexpr int64_t kSmallM = 128, kLargestSmallMDepth = 1024;
constexpr int64_t kFewColumns = 16;  // the unit in which a GEMM with few rows is divided
constexpr int64_t kLongRow = 128;    // for a shorter one, the sums of a few rows stay in registers
constexpr int64_t kParallelFlops = 200'000;

int64_t block_floats() {
  static const int64_t floats =
      std::clamp<int64_t>(topology().l2_bytes / 8, 48 << 10, kMostBlockFloats);
  return floats;
}

int64_t block_depth(int64_t depth, int64_t most) {
  return round_up(ceil_div(depth, ceil_div(depth, most)), 16);
}

const Microkernel& kernel_of(const Gemm& p) {
  return p.in_pairs ? *pair_kernel() : p.in_doubles ? simd().doubles : simd().floats;
}

// A copied A is copied again for each block of B, so a small cache is better spent on columns.
int64_t block_depth(int64_t depth, const Microkernel& kernel, bool a_in_place) {
  if (a_in_place || kernel.is_fast()) return block_depth(depth, kernel.most_depth);
  return block_depth(depth, std::min(kernel.most_depth, block_floats() / kLeastColumnsForCopies));
}

int64_t block_columns(int64_t depth) {
  const int64_t width = simd().panel_width;
  return std::clamp<int64_t>(block_floats() / depth / width, 1, kMostColumns / width) * width;
}

bool has_float_rows(const Matrix& m) {
  return m.is_strided() && m.strided.dtype == ir::DType::F32 && m.strided.column_stride == 1;
}

struct Rows {
  const float* data;
  int64_t ld;
};

Rows rows_of(const Matrix& m, Range rows, Range columns, float* buffer) {
  if (has_float_rows(m)) {
    return {reinterpret_cast<const float*>(m.strided.data) + rows.begin * m.strided.row_stride +
                columns.begin,
            m.strided.row_stride};
  }
  // A stride that is a multiple of the page size would map all rows to the same cache sets.
  const int64_t ld = round_up(columns.size(), 32) + 16;
  m.copy(rows, columns, buffer, ld, false);
  return {buffer, ld};
}

// With so few rows, each element of B is used as it is read, and packing would only add a pass.
void multiply_few(const Gemm& p, Range rows, Range columns, float* buffer) {
  if (p.in_doubles) {
    simd().multiply_unpacked({rows.size(), columns.size(), p.depth, p.a.from(rows.begin, 0).strided,
                              p.b.from(0, columns.begin).strided, p.c_at(rows.begin, columns.begin),
                              p.ldc});
    return p.epilogue(rows, columns);
  }
  for_blocks({0, p.depth}, kBufferFloats / kFewRows - 256, [&](Range depth) {
    const Rows a = rows_of(p.a, rows, depth, buffer);
    simd().multiply_few(rows.size(), columns.size(), depth.size(), a.data, a.ld,
                        p.b.from(depth.begin, columns.begin).strided,
                        p.c + rows.begin * p.ldc + columns.begin, p.ldc,
                        p.accumulate || depth.begin > 0);
  });
  p.epilogue(rows, columns);
}

bool has_few_rows(const Gemm& p) {
  if (p.in_doubles) return p.rows <= kFewRows;
  const bool rounds =
      p.in_pairs && (p.a.strided.dtype != ir::DType::BF16 || p.b.strided.dtype != ir::DType::BF16);
  const Strided& b = p.b.strided;
  return p.rows <= kFewRows && !rounds && p.b.is_strided() &&
         (b.row_stride == 1 || p.depth == 1 || (b.column_stride == 1 && p.columns >= kLongRow));
}

// One thread's part of a GEMM.
class Part {
 public:
  Part(const Gemm& p, Range rows, float* workspace)
      : p_(p),
        rows_(rows),
        a_buffer_(workspace),
        c_buffer_(a_buffer_ + kBufferFloats),
        b_buffer_(c_buffer_ + kSumFloats),
        kernel_(kernel_of(p)),
        b_in_place_(has_float_rows(p.b) && rows.size() <= 3 * kernel_.tile_rows),
        // Storing C would take a fast microkernel about as long as computing it.
        c_in_buffer_(p.epilogue.consume && kernel_.is_fast() && !p.accumulate &&
                     p.depth <= std::min(kernel_.most_depth, kLargestSmallMDepth)) {}

  void run(Range columns) {
    if (p_.rows <= kSmallM && has_float_rows(p_.a)) return run_small_m(columns);
    const int64_t depth_size = block_depth(p_.depth, kernel_, has_float_rows(p_.a));
    const int64_t blocks = ceil_div(columns.size(), block_columns(depth_size));
    for_blocks(columns, round_up(ceil_div(columns.size(), blocks), width_), [&](Range block) {
      for_blocks({0, p_.depth}, depth_size, [&](Range depth) { run_block(block, depth); });
    });
  }

 private:
  Range in_a(Range depth) const {
    return p_.in_doubles ? Range{2 * depth.begin, 2 * depth.end} : depth;
  }

  // With a small M, loading B takes most of the time. So each panel runs through all of K while the
  // next is prefetched.
  void run_small_m(Range columns) {
    const int64_t depth_size = block_depth(p_.depth, kLargestSmallMDepth);
    const Strided& b = p_.b.strided;
    const bool columns_follow =
        p_.b.is_strided() && b.row_stride == 1 && b.column_stride == p_.depth;
    for_blocks(columns, width_, [&](Range panel) {
      for_blocks({0, p_.depth}, depth_size, [&](Range depth) {
        pack(panel, depth);
        const Rows current = panel_of(panel, panel, depth);
        const void* prefetch = nullptr;
        if (p_.b.panels != nullptr) prefetch = current.data + depth.size() * width_;
        if (columns_follow && panel.end < columns.end) {
          prefetch = p_.b.from(depth.begin * width_, panel.end).strided.data;
        }
        multiply(rows_, panel, depth, rows_of(p_.a, rows_, in_a(depth), nullptr), current,
                 sums_of(rows_, panel, panel),
                 prefetch_evenly(kernel_, prefetch, 4 * width_ * depth.size(), rows_.size(),
                                 depth.size()));
      });
      finish(rows_, panel);
    });
  }

  void run_block(Range columns, Range depth) {
    pack(columns, depth);
    const int64_t panels = ceil_div(columns.size(), width_);
    const int64_t strip_rows = columns.size() > width_ ? kernel_.strip_rows : kernel_.block_rows;
    for_blocks(rows_, kernel_.block_rows, [&](Range block) {
      const Rows a = rows_of(p_.a, block, in_a(depth), a_buffer_);
      for_blocks(block, strip_rows, [&](Range strip) {
        for_blocks(columns, width_, [&](Range panel) {
          const Rows b = panel_of(columns, panel, depth);
          const bool prefetches_b =
              p_.b.panels != nullptr && strip.begin == rows_.begin && panel.end < columns.end;
          multiply(strip, panel, depth, {a.data + (strip.begin - block.begin) * a.ld, a.ld}, b,
                   sums_of(strip, columns, panel),
                   prefetches_b
                       ? prefetch_evenly(kernel_, b.data + width_ * p_.b.panel_rows,
                                         4 * width_ * depth.size(), strip.size(), depth.size())
                       : prefetch_a(strip, (panel.begin - columns.begin) / width_, panels, depth));
        });
        if (depth.end == p_.depth) finish(strip, columns);
      });
    });
  }

  // Returns one panel's share of prefetching the strip of A that is a block further down.
  Prefetch prefetch_a(Range strip, int64_t panel, int64_t panels, Range depth) const {
    const Strided& a = p_.a.strided;
    if (!p_.a.is_strided() || strip.begin + kernel_.block_rows >= rows_.end) return {};
    const Range columns = in_a(depth);
    const char* first = p_.a.from(strip.begin + kernel_.block_rows, columns.begin).strided.data;
    const int64_t size = ir::size_of(a.dtype);
    if (a.row_stride == 1)
      return panel == 0 ? Prefetch{first, a.column_stride * size, kernel_.tile_rows * size}
                        : Prefetch();
    if (a.column_stride != 1 || a.row_stride != columns.size()) return {};
    const int64_t bytes = strip.size() * columns.size() * size / panels;
    return prefetch_evenly(kernel_, first + panel * bytes, bytes, strip.size(), depth.size());
  }

  struct Sums {
    float* data;
    int64_t ld;
  };

  Sums sums_of(Range rows, Range columns, Range panel) const {
    if (!c_in_buffer_) return {p_.c + rows.begin * p_.ldc + panel.begin, p_.ldc};
    return {c_buffer_ + panel.begin - columns.begin, round_up(columns.size(), 32) + 16};
  }

  void finish(Range rows, Range columns) const {
    if (!c_in_buffer_) return p_.epilogue(rows, columns);
    const Sums c = sums_of(rows, columns, columns);
    p_.epilogue.consume(rows, columns, c.data, c.ld);
  }

  void multiply(Range rows, Range panel, Range depth, Rows a, Rows b, Sums c,
                Prefetch prefetch) const {
    const float* epilogue_operand =
        depth.end == p_.depth && !c_in_buffer_ ? p_.epilogue.operand : nullptr;
    kernel_.multiply({rows.size(), panel.size(), depth.size(), a.data, a.ld, b.data, b.ld, c.data,
                      c.ld, p_.accumulate || depth.begin > 0, prefetch,
                      epilogue_operand != nullptr
                          ? epilogue_operand + rows.begin * c.ld + panel.begin
                          : nullptr});
  }

  bool needs_packing(Range panel) const {
    return p_.b.panels == nullptr && !(b_in_place_ && panel.size() % simd().lanes == 0);
  }

  void pack(Range columns, Range depth) const {
    // Contiguous rows are packed a few at a time, so that B is read in the order of its memory.
    const bool by_rows = p_.b.strided.column_stride == 1 && columns.size() > width_;
    for_blocks(depth, by_rows ? 8 : depth.size(), [&](Range part) {
      for_blocks(columns, width_, [&](Range panel) {
        float* to = b_buffer_ + (panel.begin - columns.begin) * depth.size() +
                    (part.begin - depth.begin) * width_;
        if (needs_packing(panel)) p_.b.copy(part, panel, to, width_, true);
      });
    });
  }

  Rows panel_of(Range columns, Range panel, Range depth) const {
    if (needs_packing(panel))
      return {b_buffer_ + (panel.begin - columns.begin) * depth.size(), width_};
    if (p_.b.panels == nullptr) return rows_of(p_.b, depth, panel, nullptr);
    return {p_.b.panels + panel.begin * p_.b.panel_rows + (p_.b.first_row + depth.begin) * width_,
            width_};
  }

  const Gemm& p_;
  Range rows_;
  float *a_buffer_, *c_buffer_, *b_buffer_;
  const Microkernel& kernel_;
  bool b_in_place_, c_in_buffer_;
  int64_t width_ = simd().panel_width;
};

void multiply_doubles(Gemm p, Range rows, Range columns, float* workspace) {
  const InWords a(p.a), b(p.b);
  const Epilogue given = std::move(p.epilogue);
  p.a = a.matrix(), p.b = b.matrix(), p.columns *= 2, p.ldc *= 2;
  p.epilogue = {[&](Range some, Range words) { given(some, {words.begin / 2, words.end / 2}); }};
  Part(p, rows, workspace).run({2 * columns.begin, 2 * columns.end});
}

struct Grid {
  int64_t down = 1, across = 1;
};

// Dividing the rows makes each thread pack B, and dividing the columns makes each one read A.
Grid choose_grid(const Gemm& p, int64_t count, int threads) {
  if (has_few_rows(p)) {
    // There is a task for about each megabyte of B, because a thread may start late. But pieces of
    // contiguous rows must stay long.
    const int64_t each = std::clamp<int64_t>(p.columns * p.depth / threads >> 18, 1,
                                             p.b.strided.row_stride == 1 ? 8 : 1);
    return {1, std::min(ceil_div(each * threads, count), ceil_div(p.columns, kFewColumns))};
  }
  const Microkernel& kernel = kernel_of(p);
  const int64_t panels = ceil_div(p.columns, simd().panel_width),
                tiles = ceil_div(p.rows, kernel.tile_rows);
  const bool a_in_place =
      has_float_rows(p.in_pairs ? Paired(p.a, Paired::Side::Left, p.depth).matrix() : p.a);
  const int64_t depth = p.in_pairs ? ceil_div(p.depth, 2) : p.depth;
  const int64_t blocks = ceil_div(p.columns, block_columns(block_depth(depth, kernel, a_in_place)));
  const int64_t b_cost = (p.b.panels != nullptr ? 8 : 20) * kernel.speed,
                a_cost = (a_in_place ? 2 : 12) * kernel.speed;
  Grid best;
  int64_t least = INT64_MAX;
  for (int64_t across = blocks; across < blocks + threads && across <= panels; ++across) {
    const int64_t columns = std::min(p.columns, ceil_div(panels, across) * simd().panel_width);
    if (across > blocks && ceil_div(panels, across) == ceil_div(panels, across - 1) &&
        count * across % threads != 0) {
      continue;
    }
    // The best number of rows fills the threads a few times over, or exactly.
    const int64_t line = count * across, turns = ceil_div(line, threads);
    for (int64_t down :
         {turns * threads / line, (turns + 1) * threads / line, (turns + 2) * threads / line,
          threads / std::gcd<int64_t>(line, threads)}) {
      const int64_t own_tiles = ceil_div(tiles, std::min<int64_t>(down, threads));
      const int64_t rows = own_tiles * kernel.tile_rows;
      down = ceil_div(tiles, own_tiles);
      const int64_t cost =
          ceil_div(line * down, threads) * (rows * columns + b_cost * columns + a_cost * rows);
      if (cost < least || (cost == least && down < best.down)) least = cost, best = {down, across};
    }
  }
  // Extra tasks balance the load between threads, so they are added while they cost little.
  while (count * best.down * best.across < 8 * threads && p.rows / best.down > 100 * b_cost)
    best.down *= 2;
  return best;
}

}  // namespace

Matrix Matrix::from(int64_t row, int64_t column) const {
  Matrix rest = *this;
  if (rest.is_strided()) {
    rest.strided.data +=
        (row * strided.row_stride + column * strided.column_stride) * ir::size_of(strided.dtype);
  } else {
    rest.first_row += row;
  }
  return rest;
}

Matrix Matrix::transposed() const {
  return {.strided = {strided.data, strided.dtype, strided.column_stride, strided.row_stride},
          .paired = paired};
}

void Matrix::copy(Range rows, Range columns, float* to, int64_t ld, bool pad) const {
  if (source == nullptr)
    return simd().copy(from(rows.begin, columns.begin).strided, rows.size(), columns.size(), to, ld,
                       pad);
  source->copy({first_row + rows.begin, first_row + rows.end}, columns, to, ld);
  const int64_t padded = round_up(columns.size(), simd().lanes);
  for (int64_t i = 0; pad && padded > columns.size() && i < rows.size(); ++i) {
    std::fill(to + i * ld + columns.size(), to + i * ld + padded, 0.0F);
  }
}

Prefetch prefetch_evenly(const Microkernel& kernel, const void* data, int64_t bytes, int64_t rows,
                         int64_t depth) {
  const int64_t step =
      std::min<int64_t>(128, ceil_div(bytes, ceil_div(rows, kernel.tile_rows) * depth));
  return {static_cast<const char*>(data), step, step * depth};
}

int64_t workspace_bytes() { return 4 * (kBufferFloats + kSumFloats + kMostBlockFloats); }

void Panels::pack(const Matrix& b, float* to, int threads) const {
  const Paired pairs(b, Paired::Side::Right, depth);
  const Matrix from = paired ? pairs.matrix() : b;
  const int64_t width = simd().panel_width, panels = ceil_div(columns, width),
                parts = threads == 1 ? 1 : ceil_div(threads, panels);
  parallel_for(panels * parts, threads, [&](int64_t task, int) {
    const int64_t first = task / parts * width;
    const Range some = share_of(rows(), parts, task % parts, 16);
    if (some.size() > 0) {
      from.copy(some, {first, std::min(columns, first + width)},
                to + first * rows() + some.begin * width, width, true);
    }
  });
}

void multiply_part(const Gemm& p, Range rows, Range columns, char* workspace) {
  if (rows.size() == 0 || columns.size() == 0) return;
  auto* buffer = reinterpret_cast<float*>(workspace);
  if (has_few_rows(p)) return multiply_few(p, rows, columns, buffer);
  if (p.in_doubles) return multiply_doubles(p, rows, columns, buffer);
  if (!p.in_pairs) return Part(p, rows, buffer).run(columns);
  const Paired a(p.a, Paired::Side::Left, p.depth), b(p.b, Paired::Side::Right, p.depth);
  Gemm halved = p;
  halved.a = a.matrix();
  halved.b = b.matrix();
  halved.depth = ceil_div(p.depth, 2);
  Part(halved, rows, buffer).run(columns);
}

void multiply(const Gemm& gemm, char* workspace) {
  multiply_part(gemm, {0, gemm.rows}, {0, gemm.columns}, workspace);
}

void multiply_all(int64_t count, const std::function<Gemm(int64_t)>& gemm, int threads,
                  char* workspace) {
  const Gemm first = gemm(0);
  // A GEMM with few rows is bound by reading B.
  const int64_t rows_worth = std::max<int64_t>(first.rows / kernel_of(first).speed, 8);
  threads = threads_for(count * rows_worth * first.columns * first.depth, kParallelFlops, threads);
  const Grid grid = threads > 1 ? choose_grid(first, count, threads) : Grid();
  const int64_t cells = grid.down * grid.across,
                column_unit = has_few_rows(first) ? kFewColumns : simd().panel_width;
  const int64_t tasks = cells > 1 ? count * cells : std::min<int64_t>(count, 8 * int64_t{threads});
  parallel_for(tasks, threads, [&](int64_t task, int thread) {
    const Range range = share_of(count * cells, tasks, task);
    for (int64_t i = range.begin; i < range.end; ++i) {
      const Range rows =
          share_of(first.rows, grid.down, i % cells / grid.across, kernel_of(first).tile_rows);
      const Range columns = share_of(first.columns, grid.across, i % grid.across, column_unit);
      char* own = workspace + thread * workspace_bytes();
      if (i < cells) {
        multiply_part(first, rows, columns, own);
      } else {
        multiply_part(gemm(i / cells), rows, columns, own);
      }
    }
  });
}

}  // namespace tarry::cpu
