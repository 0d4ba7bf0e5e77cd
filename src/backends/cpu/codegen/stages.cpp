#include "backends/cpu/codegen/stages.h"

#include <algorithm>

namespace tarry::cpu {
namespace {

using ir::Op;
using Motion = KernelOperand::Motion;

Level level_of(const KernelOperand& operand, bool vertical) {
  if (operand.motion == Motion::Fixed) return Level::Once;
  return (vertical ? operand.repeats : operand.motion == Motion::PerRow) ? Level::Outer
                                                                         : Level::Inner;
}

Placement earliest(const KernelSpec& spec, const Instruction& inst,
                   const std::vector<Placement>& before) {
  Placement own;
  if (inst.operand >= 0) {
    const KernelOperand& operand = spec.operands[inst.operand];
    own = {level_of(operand, spec.vertical), operand.motion >= Motion::Unit};
  }
  for (int arg : inst.args) {
    own = {std::max(own.level, before[arg].level), own.is_vector || before[arg].is_vector,
           std::max(own.stage, before[arg].stage)};
  }
  if (inst.op == Op::Reduce) return {Level::Outer, spec.vertical, own.stage + 1};
  if (inst.op == Op::Update && inst.args.size() > 1) return {Level::Inner, true, own.stage};
  if (inst.op == Op::Update) own.level = std::max(own.level, Level::Outer);
  return own;
}

}  // namespace

Stages::Stages(const KernelSpec& spec) : lanes(spec.lanes) {
  for (const Instruction& inst : spec.code) {
    placements.push_back(earliest(spec, inst, placements));
    count = std::max(count, placements.back().stage + 1);
    // A scatter whose lanes may write the same element cannot be vectorised.
    if (inst.op == Op::Update && inst.args.size() > 1 &&
        (spec.operands[inst.operand].motion < Motion::Unit ||
         std::any_of(
             inst.args.begin() + 1, inst.args.end(),
             [&](int arg) { return placements[arg].is_vector; }))) {
      lanes = 1;
    }
  }
  // Whatever only later stages need is computed in the first of them. Loads of memory that the
  // kernel overwrites stay in stage 0.
  std::vector<int> first_use(spec.code.size(), count - 1), last_use(spec.code.size(), 0);
  for (size_t i = spec.code.size(); i-- > 0;) {
    const Instruction& inst = spec.code[i];
    Placement& own = placements[i];
    const bool is_repeatable =
        inst.op == Op::Iota || (inst.op == Op::Buffer && !spec.operands[inst.operand].overwritten);
    if (own.level == Level::Inner) {
      if (inst.op != Op::Update && (inst.op != Op::Buffer || is_repeatable))
        own.stage = first_use[i];
      if (last_use[i] > own.stage && !is_repeatable) own.scratch_row = scratch_rows++;
    }
    const int use = own.stage - (inst.op == Op::Reduce ? 1 : 0);
    for (int arg : inst.args) {
      first_use[arg] = std::min(first_use[arg], use);
      last_use[arg] = std::max(last_use[arg], use);
    }
  }
}

}  // namespace tarry::cpu
