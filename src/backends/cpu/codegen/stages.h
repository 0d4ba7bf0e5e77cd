// Places a kernel's instructions in its loops. Each runs as rarely as its operands allow: once, in
// the outer loop, or in the inner one. A reduction ends a *stage*, and what uses its result needs
// another inner loop; values that cross stages are kept in scratch rows.
#pragma once

#include "backends/cpu/codegen/kernel.h"

namespace tarry::cpu {

enum class Level : uint8_t { Once, Outer, Inner };

struct Placement {
  Level level = Level::Once;
  bool is_vector = false;  // it varies with the column
  int stage = 0;           // from which its value is known
  int scratch_row = -1;    // without one, later stages compute it again
};

struct Stages {
  explicit Stages(const KernelSpec& spec);

  std::vector<Placement> placements;  // one for each instruction
  int count = 1, scratch_rows = 0, lanes;
};

// Where the indices begin among an instruction's arguments.
inline size_t first_index(const Instruction& inst) {
  return inst.op == ir::Op::Gather ? 0 : inst.op == ir::Op::Update ? 1 : inst.args.size();
}

}  // namespace tarry::cpu
