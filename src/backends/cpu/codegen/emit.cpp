// Turns a kernel into loops: one over the rows, and one over vectors of columns.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "backends/cpu/codegen/math.h"
#include "backends/cpu/codegen/memory.h"
#include "backends/cpu/codegen/stages.h"

namespace tarry::cpu {
namespace {

using ir::Combine;
using ir::DType;
using ir::Op;
using Motion = KernelOperand::Motion;

// Sums and products are kept in doubles, which makes their order all but irrelevant.
DType accumulator_type(const Instruction& reduce, DType terms) {
  if (reduce.combine > Combine::Product) return terms;
  return ir::is_float(reduce.dtype) ? DType::F64 : reduce.dtype;
}

// A core looks only so far ahead for independent work, and a long formula is one chain of results.
// So the code for several vectors is interleaved, as far as registers and compile time allow.
int copies_for(int64_t lines, bool reduces) {
  if (lines >= 256 || (lines < 20 && !reduces)) return 1;
  return lines < 64 && !reduces ? 4 : 2;
}

class Emitter {
 public:
  explicit Emitter(const KernelSpec& spec)
      : spec_(spec), stages_(spec), states_(spec.code.size()) {}

  KernelSource emit() {
    load_arguments();
    emit_level(Level::Once, 0);
    const auto all_stages = [&](std::span<Reg>) {
      for (stage_ = 0; stage_ < stages_.count; ++stage_) {
        emit_level(Level::Outer, stage_);
        emit_inner_loop();
      }
    };
    spec_.vertical ? for_columns(out_.integer(0), {}, all_stages)
                   : for_rows(out_.integer(0), {}, all_stages);
    return {
        out_.finish("define void @kernel(ptr noalias %operands, ptr noalias %strides, i64 %rows, "
                    "i64 %columns, ptr noalias %scratch) nounwind"),
        stages_.scratch_rows};
  }

 private:
  struct State {
    Reg value, vector;                      // `vector` repeats a scalar `value` in every lane
    std::vector<std::pair<Reg, Reg>> axes;  // the size and stride that each index goes with
  };
  struct Operand {
    std::string base, row;
    Reg row_stride, column_stride;
  };
  // It updates the values that the loop carries.
  using Body = std::function<void(std::span<Reg>)>;

  int count() const { return static_cast<int>(spec_.code.size()); }
  Motion motion(const Instruction& inst) const { return spec_.operands[inst.operand].motion; }
  const Placement& placement(int i) const { return stages_.placements[i]; }
  Lanes lanes_for(int i) { return placement(i).is_vector ? active_ : Lanes{&out_}; }

  void load_arguments() {
    const auto element = [&](const char* type, const char* array, size_t index) {
      return out_.assign(std::string("load ") + type + ", ptr " +
                         offset(array, out_.integer(8 * index)));
    };
    const auto stride = [&](size_t index) { return Reg{&out_, element("i64", "%strides", index)}; };
    const size_t operands = spec_.operands.size();
    for (size_t i = 0; i < operands; ++i) {
      const std::string base = element("ptr", "%operands", i);
      operands_.push_back({base, base, stride(i), stride(operands + i)});
    }
    size_t next = 2 * operands;
    for (int i = 0; i < count(); ++i) {
      for (size_t k = first_index(spec_.code[i]); k < spec_.code[i].args.size(); ++k, next += 2) {
        states_[i].axes.emplace_back(stride(next), stride(next + 1));
      }
    }
  }

  std::string element(const std::string& pointer, DType dtype, const Reg& index) {
    return out_.assign("getelementptr " + register_type(stored_type(dtype), 1) + ", ptr " +
                       pointer + ", " + index.typed());
  }

  void enter_row(const Reg& row) {
    row_ = row;
    for (Operand& operand : operands_) operand.row = offset(operand.base, row * operand.row_stride);
  }

  std::vector<Reg> for_rows(const Reg& first, std::vector<Reg> carried, const Body& body) {
    carried = loop(first, rows_, out_.integer(1), std::move(carried),
                   [&](const Reg& row, std::span<Reg> values) {
                     enter_row(row);
                     body(values);
                   });
    for (Operand& operand : operands_) operand.row = operand.base;
    return carried;
  }

  void enter_columns(const Reg& first) { column_ = first, active_ = {&out_, lanes_}; }

  std::vector<Reg> for_columns(const Reg& first, std::vector<Reg> carried, const Body& body) {
    const Reg whole = instruction("and", columns_, out_.integer(-lanes_));
    carried = loop(first, whole, out_.integer(lanes_), std::move(carried),
                   [&](const Reg& column, std::span<Reg> values) {
                     enter_columns(column);
                     body(values);
                   });
    if (lanes_ == 1) return carried;
    // Stepping past the end tells LLVM that this runs once at most.
    return loop(whole, columns_, out_.integer(1 << 30), std::move(carried),
                [&](const Reg& column, std::span<Reg> values) {
                  enter_columns(column);
                  active_.count = columns_ - column;
                  active_.mask = compare("slt", out_.lane_numbers(lanes_, DType::I32),
                                         splat(emit_cast(active_.count, DType::I32), lanes_));
                  body(values);
                });
  }

  // Stores come last, so that loads see the old contents.
  void emit_level(Level level, int stage) {
    for (bool stores : {false, true}) {
      for (int i = 0; i < count(); ++i) {
        const Op op = spec_.code[i].op;
        if (placement(i).level != level || placement(i).stage != stage ||
            (op == Op::Update) != stores)
          continue;
        State& state = states_[i];
        if (op != Op::Reduce) state.value = evaluate(i);
        if (placement(i).scratch_row >= 0)
          store(scratch(i), emit_cast(state.value, kept_type(i)), {&out_, state.value.lanes});
        // LLVM would narrow a vector of truth values that lives across loops, and widen it in each.
        if (!stores && !placement(i).is_vector) {
          const bool is_truth = state.value.dtype == DType::Bool;
          state.vector =
              splat(is_truth ? conversion("sext", state.value, DType::I32) : state.value, lanes_);
        }
      }
    }
  }

  void emit_inner_loop() {
    std::vector<int> reductions;
    std::vector<Reg> sums;
    bool has_work = false;
    for (int i = 0; i < count(); ++i) {
      const Instruction& inst = spec_.code[i];
      has_work = has_work || (placement(i).level == Level::Inner && placement(i).stage == stage_);
      if (inst.op != Op::Reduce || placement(i).stage != stage_ + 1) continue;
      reductions.push_back(i);
      sums.push_back(
          identity(inst.combine, accumulator_type(inst, spec_.code[inst.args[0]].dtype)));
    }
    if (!has_work && reductions.empty()) return;
    const Body body = [&](std::span<Reg> own) {
      emit_level(Level::Inner, stage_);
      for (size_t k = 0; k < reductions.size(); ++k) {
        const Instruction& inst = spec_.code[reductions[k]];
        const Reg term = emit_cast(argument(inst.args[0], lanes_), own[k].dtype);
        const Reg sum = emit_combine(inst.combine, own[k], term);
        own[k] = active_.mask && !spec_.vertical ? select(active_.mask, sum, own[k]) : sum;
      }
    };
    const Reg done = interleave(reductions, sums, body);
    sums = spec_.vertical ? for_rows(done, sums, body) : for_columns(done, sums, body);
    for (size_t k = 0; k < reductions.size(); ++k) {
      const Instruction& inst = spec_.code[reductions[k]];
      Reg sum = sums[k];
      for (int half = lanes_ / 2; half > 0 && !spec_.vertical; half /= 2) {
        sum =
            emit_combine(inst.combine, lanes_of(sum, sum, 0, half), lanes_of(sum, sum, half, half));
      }
      states_[reductions[k]].value = emit_cast(sum, inst.dtype);
    }
  }

  // Runs several rounds of the inner loop at a time, where that pays. Returns where it has stopped.
  Reg interleave(const std::vector<int>& reductions, std::vector<Reg>& sums, const Body& body) {
    if (lanes_ < vector_lanes() || (spec_.vertical && active_.mask)) return out_.integer(0);
    const auto enter = [&](const Reg& at) { spec_.vertical ? enter_row(at) : enter_columns(at); };
    const Reg& extent = spec_.vertical ? rows_ : columns_;
    const int64_t unit = spec_.vertical ? 1 : lanes_;
    std::vector<Reg> all = sums;
    const auto lines = out_.count_straight_lines([&] {
      enter(extent);
      body(all);
    });
    const int copies = lines ? copies_for(*lines, !sums.empty()) : 1;
    if (copies == 1) return out_.integer(0);
    all.clear();
    for (int copy = 0; copy < copies; ++copy) all.insert(all.end(), sums.begin(), sums.end());
    const Reg step = out_.integer(copies * unit);
    Reg end = extent - instruction("urem", extent, step);
    all = loop(out_.integer(0), end, step, all, [&](const Reg& first, std::span<Reg> values) {
      out_.interleave(copies, [&](int copy) {
        enter(first + out_.integer(copy * unit));
        body(values.subspan(copy * sums.size(), sums.size()));
      });
    });
    for (size_t i = 0; i < all.size(); ++i) {
      const size_t k = i % sums.size();
      sums[k] = i == k ? all[i] : emit_combine(spec_.code[reductions[k]].combine, sums[k], all[i]);
    }
    return end;
  }

  Reg identity(Combine combine, DType dtype) {
    if (combine <= Combine::Product)
      return Reg{&out_, "", dtype, lanes_}.like(combine == Combine::Sum ? 0 : 1);
    if (ir::is_float(dtype))
      return out_.real(combine == Combine::Min ? INFINITY : -INFINITY, dtype, lanes_);
    return out_.integer(combine == Combine::Min ? ir::highest(dtype) : ir::lowest(dtype), dtype,
                        lanes_);
  }

  DType kept_type(int i) const { return ir::math_type(spec_.code[i].dtype); }
  Address scratch(int i) {
    const Reg length = spec_.vertical
                           ? rows_ * out_.integer(16)
                           : instruction("and", columns_ + out_.integer(15), out_.integer(-16));
    const Reg start = length * out_.integer(int64_t{8} * placement(i).scratch_row);
    return {element(offset("%scratch", start), kept_type(i),
                    spec_.vertical ? row_ * out_.integer(lanes_) : column_)};
  }

  // The value of an instruction, as it stands at this point of the code.
  Reg value_of(int i) {
    const Placement& own = placement(i);
    if (own.level != Level::Inner || own.stage == stage_) return states_[i].value;
    if (own.scratch_row < 0) return evaluate(i);
    Reg kept = load(scratch(i), kept_type(i), {&out_, own.is_vector ? lanes_ : 1});
    kept.dtype = spec_.code[i].dtype;
    return kept;
  }

  Reg argument(int i, int width) {
    if (placement(i).is_vector || placement(i).level == Level::Inner || width == 1)
      return splat(value_of(i), width);
    const Reg& vector = states_[i].vector;
    return spec_.code[i].dtype == DType::Bool ? compare("slt", vector, vector.like(0)) : vector;
  }

  Reg evaluate(int i) {
    const Instruction& inst = spec_.code[i];
    const Lanes lanes = lanes_for(i);
    switch (inst.op) {
      case Op::Const:
        if (!ir::is_float(inst.dtype)) return out_.integer(inst.bits, inst.dtype);
        return emit_cast(out_.real(std::bit_cast<double>(inst.bits), ir::math_type(inst.dtype)),
                         inst.dtype);
      case Op::Iota: {
        const Operand& operand = operands_[inst.operand];
        const Reg start = out_.assign(DType::I64, 1, "ptrtoint ptr " + operand.row + " to i64");
        if (motion(inst) < Motion::Unit) return emit_cast(start, inst.dtype);
        const Reg step = motion(inst) == Motion::Unit ? out_.integer(1) : operand.column_stride;
        return splat(emit_cast(start + column_ * step, inst.dtype), lanes_) +
               lane_offsets(step, inst.dtype);
      }
      case Op::Buffer:
        if (!spec_.operands[inst.operand].packed) return load(address(i), inst.dtype, lanes);
        return load_field(address(i), static_cast<int>(inst.bits), inst.dtype, lanes);
      case Op::Gather: return load(address(i), inst.dtype, lanes);
      case Op::Update: {
        if (const KernelOperand& operand = spec_.operands[inst.operand]; operand.packed) {
          fields_.push_back(argument(inst.args[0], lanes.width));
          if (inst.bits + 1 == operand.spacing)
            store_fields(address(i), std::exchange(fields_, {}), lanes);
          return {};
        }
        const Address to = address(i);
        const Reg value = argument(inst.args[0], lanes.width);
        const bool assigns = inst.combine == Combine::Assign;
        store(to, assigns ? value : emit_combine(inst.combine, load(to, inst.dtype, lanes), value),
              lanes);
        return {};
      }
      default: {
        std::vector<Reg> args;
        args.reserve(inst.args.size());
        for (int arg : inst.args) args.push_back(argument(arg, lanes.width));
        return emit_elementwise(inst.op, inst.dtype, args);
      }
    }
  }

  Reg lane_offsets(const Reg& stride, DType dtype) {
    return out_.lane_numbers(lanes_, dtype) * splat(emit_cast(stride, dtype), lanes_);
  }

  Address address(int i) {
    const Instruction& inst = spec_.code[i];
    const Operand& operand = operands_[inst.operand];
    std::string pointer = operand.row;
    Reg per_lane;
    for (size_t k = 0; k < states_[i].axes.size(); ++k) {
      const Reg index = value_of(inst.args[first_index(inst) + k]);
      const auto& [size, stride] = states_[i].axes[k];
      const Reg last = emit_combine(Combine::Min, size - out_.integer(1),
                                    out_.integer(ir::highest(index.dtype)));
      const Reg clamped =
          emit_combine(Combine::Min, emit_combine(Combine::Max, index, index.like(0)),
                       splat(emit_cast(last, index.dtype), index.lanes));
      const DType type = index.lanes == 1 ? DType::I64 : spec_.offset_type;
      const Reg bytes = emit_cast(clamped, type) * splat(emit_cast(stride, type), index.lanes);
      if (index.lanes == 1) {
        pointer = offset(pointer, bytes);
      } else {
        per_lane = per_lane ? per_lane + bytes : bytes;
      }
    }
    const bool is_indexed = static_cast<bool>(per_lane);
    if (motion(inst) == Motion::Unit && !per_lane) return {element(pointer, inst.dtype, column_)};
    if (motion(inst) >= Motion::Unit) {
      pointer = offset(pointer, column_ * operand.column_stride);
      const int spacing = spec_.operands[inst.operand].spacing;
      if (lanes_ > 1 && spacing > 0 && !per_lane) return {pointer, spacing};
      if (lanes_ > 1) {
        const Reg own = lane_offsets(operand.column_stride, per_lane ? per_lane.dtype : DType::I64);
        per_lane = per_lane ? per_lane + own : own;
      }
    }
    return {.pointer = pointer, .offsets = per_lane, .is_indexed = is_indexed};
  }

  const KernelSpec& spec_;
  const Stages stages_;
  const int lanes_ = stages_.lanes;
  std::vector<State> states_;
  std::vector<Operand> operands_;
  Writer out_;
  const Reg rows_{&out_, "%rows"}, columns_{&out_, "%columns"};
  // Where the code being written will run.
  int stage_ = 0;
  Lanes active_{&out_};
  Reg row_, column_;
  std::vector<Reg> fields_;  // that wait for the last one of a packed store
};

}  // namespace

KernelSource emit_kernel(const KernelSpec& spec) { return Emitter(spec).emit(); }

}  // namespace tarry::cpu
