// Turns a kernel into loops. Each instruction runs as rarely as its operands allow: once, once per
// row, or in a vector loop over the columns. A reduction ends a *stage*, and what uses its result
// needs another loop over the row; values that cross stages are kept in scratch rows.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "backends/cpu/codegen/kernel.h"
#include "backends/cpu/codegen/math.h"
#include "backends/cpu/codegen/memory.h"

namespace tarry::cpu {
namespace {

using ir::Combine;
using ir::DType;
using ir::Op;
using Motion = KernelOperand::Motion;

enum class Level : uint8_t { Once, Row, Column };

// Sums and products are kept in doubles, which makes their order all but irrelevant.
DType accumulator_type(const Instruction& reduce, DType terms) {
  if (reduce.combine > Combine::Product) return terms;
  return ir::is_float(reduce.dtype) ? DType::F64 : reduce.dtype;
}

class Emitter {
 public:
  explicit Emitter(const KernelSpec& spec) : spec_(spec), states_(spec.code.size()) { analyse(); }

  KernelSource emit() {
    load_arguments();
    emit_scalars(Level::Once, 0);
    loop(out_.integer(0), {&out_, "%rows"}, 1, {}, [&](const Reg& row, std::vector<Reg>&) {
      for (Operand& operand : operands_)
        operand.row = offset(operand.base, row * operand.row_stride);
      for (int stage = 0; stage <= last_stage_; ++stage) {
        emit_scalars(Level::Row, stage);
        emit_columns(stage);
      }
    });
    return {
        out_.finish("define void @kernel(ptr noalias %operands, ptr noalias %strides, i64 %rows, "
                    "i64 %columns, ptr noalias %scratch) nounwind"),
        scratch_rows_};
  }

 private:
  struct State {
    Level level = Level::Once;
    int stage = 0;
    int scratch_row = -1;
    Reg value, vector;                      // `vector` repeats a scalar `value` in every lane
    std::vector<std::pair<Reg, Reg>> axes;  // the size and stride that each index goes with
  };
  struct Operand {
    std::string base, row;
    Reg row_stride, column_stride;
  };

  static size_t first_index(const Instruction& inst) {
    return inst.op == Op::Gather ? 0 : inst.op == Op::Update ? 1 : inst.args.size();
  }
  int count() const { return static_cast<int>(spec_.code.size()); }
  Motion motion(const Instruction& inst) const { return spec_.operands[inst.operand].motion; }
  // The stage in whose column loop an instruction takes its arguments.
  int loop_stage(int i) const {
    return states_[i].stage - (spec_.code[i].op == Op::Reduce ? 1 : 0);
  }
  bool is_repeatable(const Instruction& inst) const {
    return inst.op == Op::Iota ||
           (inst.op == Op::Buffer && !spec_.operands[inst.operand].overwritten);
  }

  void analyse() {
    for (int i = 0; i < count(); ++i) {
      const Instruction& inst = spec_.code[i];
      State& state = states_[i];
      if (inst.operand >= 0) state.level = static_cast<Level>(std::min(motion(inst), Motion::Unit));
      for (int arg : inst.args) {
        state.level = std::max(state.level, states_[arg].level);
        state.stage = std::max(state.stage, states_[arg].stage);
      }
      if (inst.op == Op::Reduce) state.level = Level::Row, ++state.stage;
      if (inst.op == Op::Update) {
        state.level = inst.args.size() > 1 ? Level::Column : std::max(state.level, Level::Row);
        // A scatter whose lanes may write the same element cannot be vectorised.
        if (inst.args.size() > 1 && (motion(inst) < Motion::Unit || has_varying_index(inst)))
          lanes_ = 1;
      }
      last_stage_ = std::max(last_stage_, state.stage);
    }
    // Whatever only later stages need is computed in the first of them. Loads of memory that the
    // kernel overwrites stay in stage 0.
    std::vector<int> first_use(count(), last_stage_), last_use(count(), 0);
    for (int i = count(); i-- > 0;) {
      const Instruction& inst = spec_.code[i];
      const bool movable = inst.op != Op::Update && (inst.op != Op::Buffer || is_repeatable(inst));
      if (states_[i].level == Level::Column) {
        if (movable) states_[i].stage = first_use[i];
        if (last_use[i] > states_[i].stage && !is_repeatable(inst))
          states_[i].scratch_row = scratch_rows_++;
      }
      for (int arg : inst.args) {
        first_use[arg] = std::min(first_use[arg], loop_stage(i));
        last_use[arg] = std::max(last_use[arg], loop_stage(i));
      }
    }
  }

  bool has_varying_index(const Instruction& inst) const {
    return std::any_of(inst.args.begin() + first_index(inst), inst.args.end(),
                       [&](int arg) { return states_[arg].level == Level::Column; });
  }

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

  std::string element(const std::string& pointer, DType dtype) {
    return out_.assign("getelementptr " + register_type(stored_type(dtype), 1) + ", ptr " +
                       pointer + ", " + column_.typed());
  }

  // for (i = begin; i < end; i += step), carrying `values` through. Returns them as they end up.
  std::vector<Reg> loop(const Reg& begin, const Reg& end, int step, std::vector<Reg> values,
                        const std::function<void(const Reg&, std::vector<Reg>&)>& body) {
    const std::string before = out_.block(), head = out_.fresh_name(), after = out_.fresh_name();
    const auto repeat_while_less = [&](const Reg& counter) {
      out_.line("br " + compare("slt", counter, end).typed() + ", label " + head + ", label " +
                after);
    };
    repeat_while_less(begin);
    out_.start_block(head);
    const size_t phis = out_.position();
    values.push_back(begin);
    std::vector<Reg> current = values;
    for (Reg& value : current) value.name = out_.fresh_name();
    std::vector<Reg> next = current;
    body(current.back(), next);
    next.back() = current.back() + out_.integer(step);
    repeat_while_less(next.back());
    const std::string latch = out_.block();
    out_.start_block(after);
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string phi = "phi " + values[i].type() + " [" + values[i].name + ", " + before +
                              "], [" + next[i].name + ", " + latch + "]";
      out_.insert(phis, current[i].name + " = " + phi);
      values[i].name = out_.assign(phi);
    }
    values.pop_back();
    return values;
  }

  void emit_scalars(Level level, int stage) {
    active_ = {&out_};
    for_each_in(level, stage, [&](int i) {
      State& state = states_[i];
      if (spec_.code[i].op != Op::Reduce) state.value = evaluate(i);
      if (spec_.code[i].op != Op::Update) state.vector = splat(state.value, lanes_);
    });
  }

  // Stores come last, so that loads see the old contents.
  void for_each_in(Level level, int stage, const std::function<void(int)>& visit) {
    for (bool stores : {false, true}) {
      for (int i = 0; i < count(); ++i) {
        if (states_[i].level == level && states_[i].stage == stage &&
            (spec_.code[i].op == Op::Update) == stores) {
          visit(i);
        }
      }
    }
  }

  void emit_columns(int stage) {
    std::vector<int> reductions;
    std::vector<Reg> accumulators;
    bool has_work = false;
    for (int i = 0; i < count(); ++i) {
      const Instruction& inst = spec_.code[i];
      if (loop_stage(i) != stage) continue;
      has_work = has_work || states_[i].level == Level::Column || inst.op == Op::Reduce;
      if (inst.op != Op::Reduce) continue;
      reductions.push_back(i);
      accumulators.push_back(
          identity(inst.combine, accumulator_type(inst, spec_.code[inst.args[0]].dtype)));
    }
    if (!has_work) return;
    const Reg columns{&out_, "%columns"};
    const auto body = [&](const Reg& column, std::vector<Reg>& sums, bool masked) {
      stage_ = stage, column_ = column, active_ = {&out_, lanes_};
      if (masked) {
        active_.count = columns - column;
        active_.mask = compare("slt", out_.lane_numbers(lanes_, DType::I32),
                               splat(emit_cast(active_.count, DType::I32), lanes_));
      }
      for_each_in(Level::Column, stage, [&](int i) {
        states_[i].value = evaluate(i);
        if (states_[i].scratch_row >= 0)
          store(scratch(i), emit_cast(states_[i].value, kept_type(i)), {&out_, lanes_});
      });
      for (size_t k = 0; k < reductions.size(); ++k) {
        const Instruction& inst = spec_.code[reductions[k]];
        const Reg sum =
            emit_combine(inst.combine, sums[k], emit_cast(argument(inst.args[0]), sums[k].dtype));
        sums[k] = masked ? select(active_.mask, sum, sums[k]) : sum;
      }
    };
    const Reg whole = instruction("and", columns, out_.integer(-lanes_));
    accumulators = loop(out_.integer(0), whole, lanes_, accumulators,
                        [&](const Reg& column, auto& sums) { body(column, sums, false); });
    if (lanes_ > 1) {
      // Stepping past the end tells LLVM that this runs once at most.
      accumulators = loop(whole, columns, 1 << 30, accumulators,
                          [&](const Reg& column, auto& sums) { body(column, sums, true); });
    }
    for (size_t k = 0; k < reductions.size(); ++k) {
      const Instruction& inst = spec_.code[reductions[k]];
      Reg sum = accumulators[k];
      for (int half = lanes_ / 2; half > 0; half /= 2) {
        sum =
            emit_combine(inst.combine, lanes_of(sum, sum, 0, half), lanes_of(sum, sum, half, half));
      }
      states_[reductions[k]].value = emit_cast(sum, inst.dtype);
    }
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
    const Reg padded =
        instruction("and", Reg{&out_, "%columns"} + out_.integer(15), out_.integer(-16));
    return {element(offset("%scratch", padded * out_.integer(int64_t{8} * states_[i].scratch_row)),
                    kept_type(i))};
  }

  Reg argument(int i) {
    const State& state = states_[i];
    if (state.level != Level::Column) return active_.width == 1 ? state.value : state.vector;
    if (state.stage == stage_) return state.value;
    if (state.scratch_row < 0) return evaluate(i);
    Reg kept = load(scratch(i), kept_type(i), {&out_, lanes_});
    kept.dtype = spec_.code[i].dtype;
    return kept;
  }

  Reg evaluate(int i) {
    const Instruction& inst = spec_.code[i];
    switch (inst.op) {
      case Op::Const:
        if (!ir::is_float(inst.dtype)) return out_.integer(inst.bits, inst.dtype);
        return emit_cast(out_.real(std::bit_cast<double>(inst.bits), ir::math_type(inst.dtype)),
                         inst.dtype);
      case Op::Iota: {
        const Operand& operand = operands_[inst.operand];
        Reg start = out_.assign(DType::I64, 1, "ptrtoint ptr " + operand.row + " to i64");
        if (motion(inst) < Motion::Unit) return start;
        if (motion(inst) == Motion::Unit)
          return splat(start + column_, active_.width) + out_.lane_numbers(active_.width);
        return splat(start + column_ * operand.column_stride, active_.width) +
               lane_offsets(operand);
      }
      case Op::Buffer:
        if (!spec_.operands[inst.operand].packed) return load(address(i), inst.dtype, active_);
        return load_field(address(i), static_cast<int>(inst.bits), inst.dtype, active_);
      case Op::Gather: return load(address(i), inst.dtype, active_);
      case Op::Update: {
        if (const KernelOperand& operand = spec_.operands[inst.operand]; operand.packed) {
          fields_.push_back(argument(inst.args[0]));
          if (inst.bits + 1 == operand.spacing)
            store_fields(address(i), std::exchange(fields_, {}), active_);
          return {};
        }
        const Address to = address(i);
        const Reg value = argument(inst.args[0]);
        const bool assigns = inst.combine == Combine::Assign;
        store(to,
              assigns ? value : emit_combine(inst.combine, load(to, inst.dtype, active_), value),
              active_);
        return {};
      }
      default: {
        std::vector<Reg> args;
        args.reserve(inst.args.size());
        for (int arg : inst.args) args.push_back(argument(arg));
        return emit_elementwise(inst.op, inst.dtype, args);
      }
    }
  }

  Reg lane_offsets(const Operand& operand, DType dtype = DType::I64) {
    return out_.lane_numbers(active_.width, dtype) *
           splat(emit_cast(operand.column_stride, dtype), active_.width);
  }

  Address address(int i) {
    const Instruction& inst = spec_.code[i];
    const Operand& operand = operands_[inst.operand];
    std::string pointer = operand.row;
    Reg per_lane;
    for (size_t k = 0; k < states_[i].axes.size(); ++k) {
      const int arg = inst.args[first_index(inst) + k];
      const Reg index = states_[arg].level == Level::Column ? argument(arg) : states_[arg].value;
      const auto& [size, stride] = states_[i].axes[k];
      const Reg last = splat(size - out_.integer(1), index.lanes);
      const Reg clamped =
          emit_combine(Combine::Min, emit_combine(Combine::Max, index, index.like(0)), last);
      const DType type = index.lanes == 1 ? DType::I64 : spec_.offset_type;
      const Reg bytes = emit_cast(clamped, type) * splat(emit_cast(stride, type), index.lanes);
      if (index.lanes == 1) {
        pointer = offset(pointer, bytes);
      } else {
        per_lane = per_lane ? per_lane + bytes : bytes;
      }
    }
    if (motion(inst) == Motion::Unit && !per_lane) return {element(pointer, inst.dtype)};
    if (motion(inst) >= Motion::Unit) {
      pointer = offset(pointer, column_ * operand.column_stride);
      const int spacing = spec_.operands[inst.operand].spacing;
      if (active_.width > 1 && spacing > 0 && !per_lane) return {pointer, spacing};
      if (active_.width > 1) {
        per_lane =
            per_lane ? per_lane + lane_offsets(operand, per_lane.dtype) : lane_offsets(operand);
      }
    }
    return {.pointer = pointer, .offsets = per_lane};
  }

  const KernelSpec& spec_;
  std::vector<State> states_;
  std::vector<Operand> operands_;
  Writer out_;
  int lanes_ = spec_.lanes, last_stage_ = 0, scratch_rows_ = 0;
  // Where the code being written will run.
  int stage_ = 0;
  Lanes active_{&out_};
  Reg column_;
  std::vector<Reg> fields_;  // that wait for the last one of a packed store
};

}  // namespace

KernelSource emit_kernel(const KernelSpec& spec) { return Emitter(spec).emit(); }

}  // namespace tarry::cpu
