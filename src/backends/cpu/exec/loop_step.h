// Runs a generated kernel over a nest of loops, on as many threads as its work justifies.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/codegen/kernel_cache.h"
#include "backends/cpu/exec/step.h"
#include "ir/features.h"

namespace tarry::cpu {

struct LoopNest {
  // A reduction along other loops than the innermost. Its operands lie in an array of eight-byte
  // partial results in scratch memory, with the layout of `result`. They are combined into that at
  // the end.
  struct OuterReduction {
    std::vector<int> operands;
    ir::Combine combine;
    Access result;
    ir::Int count;
  };

  Instruction& update_of(const OuterReduction& reduction) {
    return *std::ranges::find(code, reduction.operands[0], &Instruction::operand);
  }
  // Whether it gathers single elements, and not whole rows.
  bool picks_each_element() const {
    return std::ranges::any_of(code, [&](const Instruction& inst) {
      return inst.op == ir::Op::Gather && operands[inst.operand].window.strides.back() == 0;
    });
  }

  ir::Shape loops;               // outermost first; the last two are the kernel's rows and columns
  std::vector<Access> operands;  // each with a stride for every loop
  std::vector<Instruction> code;
  ir::Shape index_axes = {};  // as the kernel takes them
  std::vector<OuterReduction> outer_reductions = {};
  std::vector<ir::NodeId> updates = {};
  std::vector<int> records = {};
  int lanes = vector_lanes();
  bool whole_rows = false;  // it reduces along rows, so they cannot be divided
  bool vertical = false;    // see KernelSpec; `whole_rows` then keeps each column whole
  bool transposes = false;  // some operand is contiguous from row to row instead
  bool unrolled = false;    // see schedule/short_rows.h; its small innermost strides are constants
  std::vector<int> packed = {};  // those of its operands that are packed: see KernelOperand
};

constexpr size_t kMostLoops = 12, kMostOperands = 160;
constexpr int64_t kLongestVerticalRow = 32;  // a tile has room for that many rows
// In unrolled rows, elements that lie further apart than this are gathered.
constexpr int64_t kWidestSpacing = ir::kPackedColumns;

class LoopStep : public Step {
 public:
  LoopStep(const LoopNest& nest, Numbers& numbers, KernelCache& kernels);

  int64_t work(const int64_t* numbers) const override;
  int64_t scratch_bytes(const int64_t* numbers, int threads) const override;
  void run(const Context& context) const override;
  std::string describe(const int64_t* numbers) const override;
  // A tile of floats that the kernel reads in place of that part of a storage.
  struct Substitute {
    int storage;
    float* data;
    int64_t ld;
  };
  // Runs one tile of an epilogue, which is a nest of two loops without reductions.
  void run_tile(const Context& context, Range rows, Range columns,
                const Substitute* substitute = nullptr) const;

  // Finds an epilogue's float operand with the layout of C, outside the storage `except`.
  const float* operand_like_result(const Context& context, int except) const;
  const Kernel* kernel() const { return kernel_.get(); }

  // This is set if the step writes only this window, and reads nothing of that storage.
  std::optional<Access> only_store;

 private:
  struct Accumulator {
    std::vector<int> operands;  // with the same strides
    ir::Combine combine;
    Array result;  // flat
  };
  // An operand that is contiguous from row to row. The kernel works on a transposed tile of it.
  struct Staged {
    int operand, element_size;
    bool is_written;
  };
  // A loop is cut into `parts`. If those would collide, each has a copy of the partial results.
  struct Cut {
    int loop = -1;
    int64_t parts = 1, copies = 1;
  };
  // The second cut is for when no loop has enough rounds for all threads.
  struct Division {
    int64_t tasks() const { return cuts[0].parts * cuts[1].parts; }
    int64_t copies() const { return cuts[0].copies * cuts[1].copies; }

    std::array<Cut, 2> cuts;
  };

  const int64_t* strides(const int64_t* numbers, int loop) const {
    return numbers + first_ + rank_ + loop * storages_.size();
  }
  int64_t unit_of(int loop) const;
  Cut best_cut(const int64_t* numbers, int64_t wanted, const Cut& first) const;
  Division divide(const int64_t* numbers, int threads) const;
  int64_t thread_scratch_bytes(const int64_t* numbers) const;
  void locate(const Context& context, char** pointers) const;
  void walk(const int64_t* numbers, char** pointers, const int64_t* extents, int loop,
            char* scratch) const;
  void run_in_blocks(const int64_t* numbers, char* const* pointers, int64_t rows, int64_t columns,
                     char* scratch) const;
  void run_in_tiles(const int64_t* numbers, char* const* pointers, int64_t rows, int64_t columns,
                    char* scratch) const;

  std::shared_ptr<const Kernel> kernel_;
  std::vector<int> storages_;
  std::vector<Accumulator> accumulators_;
  std::vector<Staged> staged_;
  int rank_, first_, offsets_, cost_ = 0;
  int scattered_ = -1;  // the operand that is written at indices
  bool whole_rows_, vertical_, transposes_;
  std::string op_names_;
};

}  // namespace tarry::cpu
