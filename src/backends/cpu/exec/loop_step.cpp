#include "backends/cpu/exec/loop_step.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/cpu/exec/partials.h"
#include "backends/cpu/exec/transpose.h"
#include "ir/error.h"

namespace tarry::cpu {
namespace {

using ir::Op;
using Motion = KernelOperand::Motion;

constexpr int64_t kColumnUnit = 64;
// A tile has about this many elements. Rounding its sides up can triple that.
constexpr int64_t kTileElements = 1536, kTileBytes = 8 * 3 * kTileElements + 320;

int cost_of(const Instruction& inst) {
  if (inst.operand >= 0) return 3;
  if (inst.op == Op::Philox) return 60;
  return kind_of(inst.op) == ir::OpKind::Function || inst.op == Op::Div || inst.op == Op::Pow ? 12
                                                                                              : 1;
}

// An Iota is passed as an offset from null, and C++ forbids arithmetic on a null pointer.
char* advanced(char* pointer, int64_t bytes) {
  return std::bit_cast<char*>(std::bit_cast<uintptr_t>(pointer) + bytes);
}

int element_size(const Access& access) {
  return access.storage == kNullStorage ? 1 : ir::size_of(access.dtype);
}

Motion motion_of(const ir::Shape& strides) {
  if (strides.back() != 0) return strides.back() == 1 ? Motion::Unit : Motion::Strided;
  return strides[strides.size() - 2] == 0 ? Motion::Fixed : Motion::PerRow;
}

int spacing_of(const LoopNest& nest, const Access& operand) {
  const ir::Int stride = operand.window.strides.back();
  const bool is_known =
      nest.unrolled && operand.storage != kNullStorage && stride <= kWidestSpacing;
  return is_known ? static_cast<int>(stride.fixed()) : 0;
}

// Offsets of 32 bits take half the registers, and multiply faster.
ir::DType offset_type(const LoopNest& nest) {
  if (nest.index_axes.empty()) return ir::DType::I64;
  ir::Int reach = 0;
  for (size_t i = 0; i < nest.index_axes.size(); i += 2)
    reach = max(reach, nest.index_axes[i] * nest.index_axes[i + 1]);
  for (const Access& operand : nest.operands)
    reach = max(reach, operand.window.strides.back() * nest.lanes * element_size(operand));
  // An offset is a sum over an instruction's indices and its lanes.
  size_t terms = 0;
  for (const Instruction& inst : nest.code) terms = std::max(terms, inst.args.size() + 1);
  return reach <= INT32_MAX / static_cast<int64_t>(terms) ? ir::DType::I32 : ir::DType::I64;
}

}  // namespace

LoopStep::LoopStep(const LoopNest& nest, Numbers& numbers, KernelCache& kernels)
    : rank_(static_cast<int>(nest.loops.size())),
      first_(numbers.add(nest.loops)),
      whole_rows_(nest.whole_rows),
      vertical_(nest.vertical),
      transposes_(nest.transposes) {
  ir::ensure(nest.loops.size() <= kMostLoops && nest.operands.size() <= kMostOperands,
             "a nest is too large");
  updates = nest.updates;
  records = nest.records;
  for (const Instruction& inst : nest.code) {
    cost_ += cost_of(inst);
    const ir::OpKind kind = kind_of(inst.op);
    if (kind != ir::OpKind::Source && kind != ir::OpKind::Version)
      op_names_ += " " + std::string(ir::name_of(inst.op));
    if (inst.operand < 0) continue;
    (inst.op == Op::Update ? writes : reads).push_back(nest.operands[inst.operand].storage);
    if (inst.op == Op::Update && inst.args.size() > 1) scattered_ = inst.operand;
  }
  if (writes.size() == 1 && nest.outer_reductions.empty() && scattered_ < 0 &&
      nest.packed.empty() && std::ranges::count(reads, writes[0]) == 0) {
    only_store = *std::ranges::find(nest.operands, writes[0], &Access::storage);
  }
  KernelSpec spec{{}, nest.code, nest.lanes, offset_type(nest), vertical_};
  for (const Access& operand : nest.operands) {
    storages_.push_back(operand.storage);
    spec.operands.push_back({operand.dtype, motion_of(operand.window.strides),
                             whole_rows_ && std::ranges::count(writes, operand.storage) > 0,
                             spacing_of(nest, operand)});
    spec.operands.back().repeats = vertical_ && operand.window.strides[rank_ - 2] == 0;
  }
  for (int operand : nest.packed) spec.operands[operand].packed = true;
  for (const Instruction& inst : nest.code) {
    const bool is_stored =
        inst.op == Op::Update && inst.args.size() == 1 && inst.combine == ir::Combine::Assign;
    if (!transposes_ || (inst.op != Op::Buffer && !is_stored)) continue;
    Motion& motion = spec.operands[inst.operand].motion;
    if (motion != Motion::Strided || nest.operands[inst.operand].window.strides[rank_ - 2] != 1)
      continue;
    motion = Motion::Unit;
    staged_.push_back({inst.operand, ir::size_of(inst.dtype), is_stored});
  }
  kernel_ = kernels.request(spec);
  for (int loop = 0; loop < rank_; ++loop) {
    for (const Access& operand : nest.operands) {
      numbers.all.push_back(operand.window.strides[loop] * element_size(operand));
    }
  }
  numbers.add(nest.index_axes);
  offsets_ = numbers.add({});
  for (const Access& operand : nest.operands) {
    numbers.all.push_back(operand.window.offset * element_size(operand));
  }
  for (const auto& [operands, combine, result, count] : nest.outer_reductions) {
    const ir::Window flat{{count}, {1}, result.window.offset};
    accumulators_.push_back(
        {operands, combine, Array({result.storage, result.dtype, flat}, numbers)});
  }
}

int64_t LoopStep::work(const int64_t* numbers) const {
  return std::accumulate(numbers + first_, numbers + first_ + rank_, int64_t{cost_},
                         std::multiplies());
}

// Often only its columns can divide a scatter, so it is cut as finely as cache lines allow.
int64_t LoopStep::unit_of(int loop) const {
  return loop < rank_ - 1 ? 1 : scattered_ >= 0 ? 16 : kColumnUnit;
}

LoopStep::Cut LoopStep::best_cut(const int64_t* numbers, int64_t wanted, const Cut& first) const {
  Cut best;
  const int64_t* extents = numbers + first_;
  const int64_t total = work(numbers) / first.parts;
  double best_time = 1;
  const int reduced = !whole_rows_ ? -1 : rank_ - (vertical_ ? 2 : 1);
  for (int loop = 0; loop < rank_; ++loop) {
    const int64_t* steps = strides(numbers, loop);
    if (loop == reduced || loop == first.loop || (scattered_ >= 0 && steps[scattered_] == 0))
      continue;
    const int64_t units = ceil_div(extents[loop], unit_of(loop));
    const int64_t parts = std::min(wanted, units);
    double time = static_cast<double>(ceil_div(units, parts)) / units;
    bool collides = false;
    int64_t partials = 0;
    for (const Accumulator& accumulator : accumulators_) {
      collides = collides || steps[accumulator.operands[0]] == 0;
      partials += accumulator.result.sizes(numbers)[0];
    }
    // Many partial results are started and folded in parallel.
    if (collides)
      time +=
          16.0 * partials * first.copies * std::min<int64_t>(parts, 2 + 32768 / partials) / total;
    // Threads that share rows also share cache lines and prefetch streams.
    if (loop == rank_ - 1 && extents[loop] < 2048 * parts) time *= 1.3;
    if (time < best_time * 0.95) {
      best_time = time;
      // More tasks than threads let the others take over from a thread that is delayed.
      const int64_t split = collides || loop == rank_ - 1
                                ? 1
                                : std::clamp<int64_t>(total / (16 * kParallelWork), 1, 4);
      best = {loop, std::min(units, parts * split), collides ? parts : 1};
    }
  }
  return best;
}

// This depends on sizes and the thread count alone, so that sums come out the same in every run.
LoopStep::Division LoopStep::divide(const int64_t* numbers, int threads) const {
  const int wanted = threads_for(work(numbers), kParallelWork, threads);
  if (wanted == 1) return {};
  const Cut first = best_cut(numbers, wanted, {});
  const int64_t rest = first.loop < 0 ? 1 : wanted / first.parts;
  return {first, rest > 1 ? best_cut(numbers, rest, first) : Cut()};
}

int64_t LoopStep::thread_scratch_bytes(const int64_t* numbers) const {
  const int64_t tiles = std::ssize(staged_) * kTileBytes + round_up(8 * (offsets_ - first_), 64);
  const int64_t* end = numbers + first_ + rank_;
  const int64_t row = vertical_ ? 16 * end[-2] : round_up(end[-1], 16);
  return (transposes_ ? tiles : 0) + row * 8 * kernel_->scratch_rows;
}

int64_t LoopStep::scratch_bytes(const int64_t* numbers, int threads) const {
  int64_t bytes = 0;
  for (const Accumulator& accumulator : accumulators_)
    bytes += partials_bytes(accumulator.result.sizes(numbers)[0]);
  if (bytes > 0) bytes *= divide(numbers, threads).copies();
  return bytes + threads * thread_scratch_bytes(numbers);
}

void LoopStep::locate(const Context& context, char** pointers) const {
  for (size_t i = 0; i < storages_.size(); ++i) {
    pointers[i] = advanced(context.storages[storages_[i]], context.numbers[offsets_ + i]);
  }
}

// Leaves `pointers` as it found them.
void LoopStep::walk(const int64_t* numbers, char** pointers, const int64_t* extents, int loop,
                    char* scratch) const {
  const auto advance = [&](int along, int64_t count) {
    const int64_t* steps = strides(numbers, along);
    for (size_t i = 0; i < storages_.size(); ++i)
      pointers[i] = advanced(pointers[i], steps[i] * count);
  };
  if (loop < rank_ - 2) {
    for (int64_t i = 0; i < extents[loop]; ++i, advance(loop, 1)) {
      walk(numbers, pointers, extents, loop + 1, scratch);
    }
    advance(loop, -extents[loop]);
    return;
  }
  const int64_t rows = extents[loop], columns = extents[loop + 1];
  if (transposes_) return run_in_tiles(numbers, pointers, rows, columns, scratch);
  if (vertical_ && !whole_rows_) return run_in_blocks(numbers, pointers, rows, columns, scratch);
  kernel_->function(pointers, strides(numbers, loop), rows, columns, scratch);
}

// A vertical kernel goes down all its rows for each vector, so it gets few enough to stay in cache.
void LoopStep::run_in_blocks(const int64_t* numbers, char* const* pointers, int64_t rows,
                             int64_t columns, char* scratch) const {
  constexpr int64_t kBlockRows = 64;
  const int64_t* down = strides(numbers, rank_ - 2);
  std::array<char*, kMostOperands> own;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for_blocks({0, rows}, kBlockRows, [&](Range block) {
    for (size_t i = 0; i < storages_.size(); ++i)
      own[i] = advanced(pointers[i], down[i] * block.begin);
    kernel_->function(own.data(), down, block.size(), columns, scratch);
  });
}

// The scratch memory holds the tiles of the staged operands, the kernel's strides with those of the
// tiles put in, and then the kernel's own rows.
void LoopStep::run_in_tiles(const int64_t* numbers, char* const* pointers, int64_t rows,
                            int64_t columns, char* scratch) const {
  const int64_t width = std::min(columns, round_up(ceil_div(kTileElements, rows), kColumnUnit));
  const int64_t ld = width < 16 ? width : round_up(width, 16),
                height =
                    vertical_ ? rows : kTileElements / ld / 16 * 16 + std::min<int64_t>(rows, 16);
  const int64_t *down = strides(numbers, rank_ - 2), *across = strides(numbers, rank_ - 1);
  auto* const steps = reinterpret_cast<int64_t*>(scratch + staged_.size() * kTileBytes);
  auto* const rest = reinterpret_cast<char*>(std::copy(down, numbers + offsets_, steps));
  for (const Staged& x : staged_) steps[x.operand] = ld * x.element_size;
  std::array<char*, kMostOperands> own;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for_blocks({0, columns}, width, [&](Range right) {
    for_blocks({0, rows}, height, [&](Range lower) {
      const auto corner = [&](size_t i) {
        return advanced(pointers[i], down[i] * lower.begin + across[i] * right.begin);
      };
      for (size_t i = 0; i < storages_.size(); ++i) own[i] = corner(i);
      for (int64_t k = 0; const auto [i, size, is_written] : staged_) {
        own[i] = scratch + k++ * kTileBytes;
        if (!is_written)
          transpose(corner(i), across[i], own[i], steps[i], lower.size(), right.size(), size);
      }
      kernel_->function(own.data(), steps, lower.size(), right.size(), rest);
      for (const auto [i, size, is_written] : staged_) {
        if (is_written)
          transpose(own[i], steps[i], corner(i), across[i], right.size(), lower.size(), size);
      }
    });
  });
}

void LoopStep::run(const Context& context) const {
  const int64_t* numbers = context.numbers;
  const Division division = divide(numbers, context.threads);
  const int64_t thread_scratch = thread_scratch_bytes(numbers);
  const auto for_each_accumulator = [&](const auto& visit) {
    char* partials = context.scratch + context.threads * thread_scratch;
    for (const Accumulator& accumulator : accumulators_) {
      const View result = accumulator.result.view(context);
      visit(accumulator, Partials{partials, division.copies(), accumulator.combine, result});
      partials += division.copies() * partials_bytes(result.sizes[0]);
    }
  };
  for_each_accumulator(
      [&](const Accumulator&, const Partials& partials) { partials.start(context.threads); });
  parallel_for(division.tasks(), context.threads, [&](int64_t task, int thread) {
    std::array<char*, kMostOperands> pointers;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::array<int64_t, kMostLoops> extents;    // NOLINT(cppcoreguidelines-pro-type-member-init)
    locate(context, pointers.data());
    const auto& [first, second] = division.cuts;
    const std::array parts = {task / second.parts, task % second.parts};
    const int64_t copy = parts[0] % first.copies * second.copies + parts[1] % second.copies;
    for_each_accumulator([&](const Accumulator& accumulator, const Partials& partials) {
      for (int i : accumulator.operands) pointers[i] = partials.copy(copy) + numbers[offsets_ + i];
    });
    std::copy_n(numbers + first_, rank_, extents.begin());
    for (int k = 0; k < 2 && division.cuts[k].loop >= 0; ++k) {
      const Cut& cut = division.cuts[k];
      const Range range = share_of(extents[cut.loop], cut.parts, parts[k], unit_of(cut.loop));
      extents[cut.loop] = range.size();
      const int64_t* steps = strides(numbers, cut.loop);
      for (size_t i = 0; i < storages_.size(); ++i)
        pointers[i] = advanced(pointers[i], steps[i] * range.begin);
    }
    walk(numbers, pointers.data(), extents.data(), 0, context.scratch + thread * thread_scratch);
  });
  for_each_accumulator(
      [&](const Accumulator&, const Partials& partials) { partials.fold(context.threads); });
}

void LoopStep::run_tile(const Context& context, Range rows, Range columns,
                        const Substitute* substitute) const {
  std::array<char*, kMostOperands> pointers;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  locate(context, pointers.data());
  const int64_t *down = strides(context.numbers, 0), *across = strides(context.numbers, 1);
  // The kernel's other numbers follow the strides.
  std::vector<int64_t> changed;
  if (substitute != nullptr) changed.assign(down, context.numbers + offsets_);
  for (size_t i = 0; i < storages_.size(); ++i) {
    if (substitute != nullptr && storages_[i] == substitute->storage) {
      pointers[i] = reinterpret_cast<char*>(substitute->data);
      changed[i] = 4 * substitute->ld;
    } else {
      pointers[i] = advanced(pointers[i], down[i] * rows.begin + across[i] * columns.begin);
    }
  }
  kernel_->function(pointers.data(), substitute != nullptr ? changed.data() : down, rows.size(),
                    columns.size(), nullptr);
}

const float* LoopStep::operand_like_result(const Context& context, int except) const {
  const int64_t* numbers = context.numbers;
  for (size_t i = 0; i < storages_.size(); ++i) {
    if (storages_[i] != except && storages_[i] != kNullStorage && strides(numbers, 1)[i] == 4 &&
        strides(numbers, 0)[i] == 4 * numbers[first_ + 1]) {
      return reinterpret_cast<const float*>(context.storages[storages_[i]] + numbers[offsets_ + i]);
    }
  }
  return nullptr;
}

std::string LoopStep::describe(const int64_t* numbers) const {
  return "loops " + to_string({numbers + first_, static_cast<size_t>(rank_)}) + " (" +
         std::to_string(reads.size()) + " in, " + std::to_string(writes.size()) + " out" +
         (transposes_ ? ", transposing"
          : vertical_ ? ", vertical"
                      : "") +
         "):" + op_names_;
}

}  // namespace tarry::cpu
