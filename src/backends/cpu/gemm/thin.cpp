#include "backends/cpu/gemm/thin.h"

#include <algorithm>
#include <utility>

namespace tarry::cpu {
namespace {

constexpr int64_t kLargestDeepResult = 128 * 128;

template <typename Element>
void add_to(float* sums, const float* terms, int64_t count) {
  auto* const to = reinterpret_cast<Element*>(sums);
  std::transform(to, to + count, reinterpret_cast<const Element*>(terms), to, std::plus());
}

}  // namespace

bool is_tiny(const Gemm& p) {
  if (ir::is_half(p.a.strided.dtype)) return false;
  if (p.columns <= 16) return p.rows <= kFewRows || p.rows * p.depth <= 512;
  return p.rows <= kFewRows && p.rows * p.columns * p.depth <= 2048;
}

void multiply_tiny(const Gemm& p, int64_t count, int64_t a_step, int64_t b_step, int threads) {
  const int64_t vectors = count * p.rows * ceil_div(p.columns, 16) * p.depth;
  const int64_t tasks = vectors < 16384 ? 1 : std::min<int64_t>(count, 4 * int64_t{threads});
  parallel_for(tasks, threads, [&](int64_t task, int) {
    const Range own = share_of(count, tasks, task);
    Strided a = p.a.strided, b = p.b.strided;
    a.data += own.begin * a_step * ir::size_of(a.dtype);
    b.data += own.begin * b_step * ir::size_of(b.dtype);
    simd().multiply_unpacked({p.rows, p.columns, p.depth, a, b, p.c_at(own.begin * p.rows, 0),
                              p.ldc, own.size(), a_step, b_step});
  });
}

bool is_deep(int64_t rows, int64_t columns, int64_t depth) {
  return rows * columns <= kLargestDeepResult && depth >= 16 * std::max(rows, columns) &&
         depth * (rows + columns) >= 1 << 16;
}

int64_t deep_workspace_bytes() { return workspace_bytes() + 8 * kLargestDeepResult; }

void multiply_deep(const Gemm& p, int threads, char* workspace) {
  const int64_t parts = std::min<int64_t>(threads, ceil_div(p.depth, 64));
  const auto sums_of = [&](int64_t part) {
    char* const own = workspace + part * deep_workspace_bytes() + workspace_bytes();
    return part == 0 ? p.c : reinterpret_cast<float*>(own);
  };
  parallel_for(parts, threads, [&](int64_t part, int) {
    const Range depth = share_of(p.depth, parts, part, 64);
    Gemm own = p;
    own.a = p.a.from(0, depth.begin), own.b = p.b.from(depth.begin, 0);
    own.c = sums_of(part), own.depth = depth.size(), own.epilogue = {};
    is_tiny(own) ? multiply_tiny(own, 1, 0, 0, 1)
                 : multiply(own, workspace + part * deep_workspace_bytes());
  });
  for (int64_t part = 1; part < parts; ++part)
    (p.in_doubles ? add_to<double> : add_to<float>)(p.c, sums_of(part), p.rows * p.columns);
  p.epilogue({0, p.rows}, {0, p.columns});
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
