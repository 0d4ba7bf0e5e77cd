// The loop IR: straight-line code for one element of a grid of rows and columns.
//
// A kernel knows no sizes and no rank. Whoever calls it walks any further axes, and divides the
// grid between threads, so one kernel serves every layer and every shape with the same expression.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/cpu/machine/isa.h"
#include "ir/graph.h"

namespace tarry::cpu {

struct KernelOperand {
  // Its address is constant, or changes with the row, or advances by one element or by a stride.
  enum class Motion : uint8_t { Fixed, PerRow, Unit, Strided };

  ir::DType dtype;
  Motion motion;
  bool overwritten = false;  // the kernel stores to this memory too, so it cannot be read twice
  int spacing = 0;       // a small stride in elements, if known; it is then read in whole vectors
  bool packed = false;   // the kernel uses all `spacing` fields of each element, in order
  bool repeats = false;  // in a vertical kernel: all rows have the same address
};

// Besides the elementwise ops and Const, `op` may be one of these:
//   Buffer  loads from `operand`              Iota    takes the address of `operand` as a number
//   Gather  loads at the indices in `args`    Reduce  combines `args[0]` along the row
//   Update  stores or combines `args[0]` into `operand`, at the indices that follow it
struct Instruction {
  ir::Op op;
  ir::DType dtype;
  std::vector<int> args = {};
  int operand = -1;
  ir::Combine combine = ir::Combine::Assign;
  int64_t bits = 0;  // of a Const: the integer, or the bits of the double. Else a packed field.
};

struct KernelSpec {
  std::vector<KernelOperand> operands;
  std::vector<Instruction> code;
  int lanes = vector_lanes();
  // Of the bytes from an operand's address to the elements that a vector of indices picks.
  ir::DType offset_type = ir::DType::I64;
  // The loop over the rows is the inner one, and a Reduce combines down the columns instead.
  bool vertical = false;
};

// `strides` has each operand's bytes per row, then each one's bytes per column, and then, for each
// index in the order of the code, the size and the stride in bytes of the axis that it picks along.
// `scratch` has room for `scratch_rows` rows of eight-byte elements, each padded to 16 elements.
// For a vertical kernel, they have 16 elements for each of its rows.
using KernelFunction = void (*)(char* const* operands, const int64_t* strides, int64_t rows,
                                int64_t columns, char* scratch);

struct Kernel {
  KernelFunction function = nullptr;
  int scratch_rows = 0;
  std::shared_ptr<void> code;  // keeps `function` mapped
};

struct KernelSource {
  std::string text;  // LLVM assembly that defines @kernel
  int scratch_rows;
};

KernelSource emit_kernel(const KernelSpec& spec);

}  // namespace tarry::cpu
