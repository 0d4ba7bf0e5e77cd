#include "backends/cpu/gemm/thin.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/exec/partials.h"

namespace tarry::cpu {
namespace {

constexpr int64_t kLeastDepth = 256;  // of a part

bool is_deep(int64_t rows, int64_t columns, int64_t depth) {
  return rows * columns <= 128 * 128 && depth >= 16 * std::max(rows, columns) &&
         depth * (rows + columns) >= 1 << 16;
}

// The multiply-adds that a thread's block of C is worth in each step along K, packing included.
double cost_of_block(int64_t rows, int64_t columns, int64_t threads) {
  double least = INFINITY;
  for (int64_t down = 1; down <= threads; ++down) {
    const auto height = static_cast<double>(round_up(ceil_div(rows, down), 6)),
               width = static_cast<double>(round_up(ceil_div(columns, threads / down), 64));
    least = std::min(least, height * width + 20 * width + 12 * height);
  }
  return least;
}

}  // namespace

bool is_tiny(const Gemm& p) {
  if (ir::is_half(p.a.strided.dtype)) return false;
  if (p.columns <= 16) return p.rows <= kFewRows || p.rows * p.depth <= 512;
  return p.rows <= kFewRows && p.rows * p.columns * p.depth <= 2048;
}

void multiply_tiny(const Gemm& p, int64_t count, int64_t a_step, int64_t b_step, int threads) {
  const int64_t vectors = count * p.rows * ceil_div(p.columns, 16) * p.depth;
  threads = threads_for(vectors, 16384, threads);
  const int64_t tasks = threads == 1 ? 1 : std::min<int64_t>(count, 4 * int64_t{threads});
  parallel_for(tasks, threads, [&](int64_t task, int) {
    const Range own = share_of(count, tasks, task);
    Strided a = p.a.strided, b = p.b.strided;
    a.data += own.begin * a_step * ir::size_of(a.dtype);
    b.data += own.begin * b_step * ir::size_of(b.dtype);
    simd().multiply_unpacked({p.rows, p.columns, p.depth, a, b, p.c_at(own.begin * p.rows, 0),
                              p.ldc, own.size(), a_step, b_step});
  });
}

int64_t depth_parts(int64_t rows, int64_t columns, int64_t depth, int threads) {
  constexpr int64_t kMostSumsPerThread = 1 << 19;
  if (is_deep(rows, columns, depth)) return std::min<int64_t>(threads, ceil_div(depth, 64));
  if (rows <= kFewRows || threads == 1 || depth < 2 * kLeastDepth) return 0;
  int64_t best = 0;
  double least = 0.93 * cost_of_block(rows, columns, threads) * static_cast<double>(depth);
  for (int64_t parts = 2; parts <= std::min<int64_t>(threads, depth / kLeastDepth); ++parts) {
    const int64_t sums = parts * rows * columns / threads;
    if (threads % parts != 0 || sums > kMostSumsPerThread) continue;
    const double cost = cost_of_block(rows, columns, threads / parts) * static_cast<double>(depth) /
                            static_cast<double>(parts) +
                        40 * static_cast<double>(sums);
    if (cost < least) least = cost, best = parts;
  }
  return best;
}

int64_t row_parts(int64_t depth, int threads) {
  int64_t parts = std::min<int64_t>(threads, depth / kLeastDepth);
  while (parts > 1 && threads % parts != 0) --parts;
  return parts > 1 ? parts : 0;
}

void multiply_deep(const Gemm& p, int64_t parts, int threads, char* workspace) {
  const int64_t size = p.rows * p.columns, stride = round_up(size, 32) * (p.in_doubles ? 2 : 1);
  auto* const copies = reinterpret_cast<float*>(workspace + threads * workspace_bytes());
  const auto part_of = [&](int64_t part) {
    const Range depth = share_of(p.depth, parts, part, 64);
    Gemm own = p;
    own.a = p.a.from(0, depth.begin), own.b = p.b.from(depth.begin, 0);
    own.c = part == 0 ? p.c : copies + (part - 1) * stride;
    own.depth = depth.size(), own.epilogue = {};
    return own;
  };
  if (is_deep(p.rows, p.columns, p.depth)) {
    parallel_for(parts, threads, [&](int64_t part, int thread) {
      const Gemm own = part_of(part);
      is_tiny(own) ? multiply_tiny(own, 1, 0, 0, 1)
                   : multiply(own, workspace + thread * workspace_bytes());
    });
  } else {
    multiply_all(parts, part_of, threads, workspace);
  }
  const int tasks = threads_for(parts * size, 32768, threads);
  parallel_for(tasks, threads, [&](int64_t task, int) {
    const Range rows = share_of(p.rows, tasks, task),
                all{rows.begin * p.columns, rows.end * p.columns};
    if (p.in_doubles) {
      add_copies(reinterpret_cast<double*>(p.c), reinterpret_cast<double*>(copies), parts - 1,
                 stride / 2, all);
    } else {
      add_copies(p.c, copies, parts - 1, stride, all);
    }
    if (rows.size() > 0) p.epilogue(rows, {0, p.columns});
  });
}

Gemm as_row(Gemm p) {
  p.a = std::exchange(p.b, p.a.transposed()).transposed();
  p.ldc = p.columns = std::exchange(p.rows, 1);
  if (!p.epilogue.run) return p;
  p.epilogue = {
      [run = std::move(p.epilogue.run)](Range rows, Range columns) { run(columns, rows); }};
  return p;
}

}  // namespace tarry::cpu
