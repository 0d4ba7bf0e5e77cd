// Runs a generated kernel over a nest of loops, on as many threads as it is worth.
#pragma once

#include "backends/cpu/codegen/kernel_cache.h"
#include "backends/cpu/exec/step.h"
#include "backends/cpu/machine/thread_pool.h"

namespace tarry::cpu {

struct LoopNest {
  // A reduction along other loops than the row. Its operand is an array of eight-byte partial
  // results in scratch memory, laid out like `result`, into which they are folded at the end.
  struct Spread {
    int operand;
    ir::Combine combine;
    Access result;
    ir::Int count;
  };

  ir::Shape loops;               // outermost first; the last two are the kernel's rows and columns
  std::vector<Access> operands;  // each with a stride for every loop
  std::vector<Instruction> code;
  ir::Shape index_axes;  // as the kernel takes them
  std::vector<Spread> spreads;
  std::vector<ir::NodeId> updates;
  std::vector<int> records;
  bool whole_rows = false;  // it reduces along rows, so they cannot be divided
  bool transposes = false;  // some operand is contiguous from row to row instead
};

// Work is counted in vector instructions times lanes. Below this, a fork and join costs more.
constexpr int64_t kParallelWork = 150'000;
constexpr size_t kMostLoops = 12, kMostOperands = 160;

class LoopStep : public Step {
 public:
  LoopStep(const LoopNest& nest, Numbers& numbers, KernelCache& kernels);

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override;
  void run(const Context& context) const override;
  std::string describe(const int64_t* numbers) const override;
  // A tile of floats that stands in for that part of a storage.
  struct Substitute {
    int storage;
    float* data;
    int64_t ld;
  };
  // Part of a nest of two loops that has no reductions.
  void run_tile(const Context& context, Range rows, Range columns,
                const Substitute* substitute = nullptr) const;

  // For such a nest: an operand of floats that has an element for each point, outside that storage.
  const float* whole_matrix(const Context& context, int except) const;
  const Kernel* kernel() const { return kernel_.get(); }
  // Whether it is too little work to divide between threads.
  bool is_small(const int64_t* numbers) const;
  int64_t work(const int64_t* numbers) const;

  // Set if it writes just this window, and reads nothing of that storage. For the scheduler.
  std::optional<Access> only_store;

 private:
  struct Spread {
    int operand;
    ir::Combine combine;
    Array result;  // flat
  };
  struct Division {
    int loop = 0;
    int64_t tasks = 1;
    int64_t copies = 1;  // of the partial results: one for each task if tasks would collide
  };

  const int64_t* strides(const int64_t* numbers, int loop) const {
    return numbers + first_ + rank_ + loop * storages_.size();
  }
  Division divide(const int64_t* numbers, int threads) const;
  int64_t row_scratch_bytes(const int64_t* numbers) const;
  void locate(const Context& context, char** pointers) const;
  void walk(const int64_t* numbers, char** pointers, const int64_t* extents, int loop,
            char* scratch) const;

  std::shared_ptr<const Kernel> kernel_;
  std::vector<int> storages_;
  std::vector<Spread> spreads_;
  int rank_, first_, offsets_, cost_ = 0;
  int scattered_ = -1;  // the operand that is written at indices
  bool whole_rows_, transposes_;
  std::string formula_;
};

}  // namespace tarry::cpu
