// A compiled program is a list of steps over storages. Steps hold no sizes, only indices into the
// plan's list of numbers, whose values are filled in when the program is bound.
#pragma once

#include <string>

#include "backends/cpu/machine/thread_pool.h"
#include "runtime/exec/execution.h"

namespace tarry::cpu {

// Two storages are special. One holds the launch's scalars. The other is based at address 0, so
// that element indices can be computed in the same way as addresses.
constexpr int kScalarStorage = 0, kNullStorage = 1, kFirstStorage = 2;

// Work is counted in vector instructions times lanes. Below this, a fork and join costs more.
constexpr int64_t kParallelWork = 150'000;

struct Storage {
  int64_t slot;  // of the program, or ir::kScratchBuffer for a part of the arena
  ir::Int bytes;
};

struct Access {
  int storage;
  ir::DType dtype;
  ir::Window window;
};

class Numbers {
 public:
  // Returns the position of the first.
  int add(const ir::Shape& numbers) {
    all.insert(all.end(), numbers.begin(), numbers.end());
    return static_cast<int>(all.size() - numbers.size());
  }

  ir::Shape all;
};

struct Context {
  const int64_t* numbers;
  char* const* storages;
  char* scratch;  // as large as the step asked for
  int threads;
  runtime::Execution& execution;
  // In the body of a loop: the number of rounds so far, and the step's `kept_bytes`.
  int64_t round = 0;
  char* kept = nullptr;
};

// An Access with its numbers filled in. Strides count elements.
struct View {
  char* data;
  ir::DType dtype;
  const int64_t *sizes, *strides;

  float* floats() const { return reinterpret_cast<float*>(data); }
};

class Array {
 public:
  Array(const Access& access, Numbers& numbers)
      : storage_(access.storage),
        dtype_(access.dtype),
        rank_(access.window.rank()),
        first_(numbers.add({access.window.offset})) {
    numbers.add(access.window.sizes);
    numbers.add(access.window.strides);
  }

  const int64_t* sizes(const int64_t* numbers) const { return numbers + first_ + 1; }
  const int64_t* strides(const int64_t* numbers) const { return sizes(numbers) + rank_; }
  View view(const Context& context) const {
    const int64_t* own = context.numbers + first_;
    return {context.storages[storage_] + own[0] * ir::size_of(dtype_), dtype_, own + 1,
            own + 1 + rank_};
  }

 private:
  int storage_;
  ir::DType dtype_;
  int rank_, first_;
};

class Step {
 public:
  virtual ~Step() = default;
  // An estimate, which bounds the threads that it gets.
  virtual int64_t work(const int64_t* numbers) const = 0;
  // How many times it does that much work, one after another.
  virtual int64_t rounds(const int64_t* /*numbers*/) const { return 1; }
  int threads(const int64_t* numbers, int most) const {
    return threads_for(work(numbers), kParallelWork, most);
  }
  virtual int64_t scratch_bytes(const int64_t* /*numbers*/, int /*threads*/) const { return 0; }
  // In the body of a loop, this much memory keeps its contents from one round to the next.
  virtual int64_t kept_bytes(const int64_t* /*numbers*/) const { return 0; }
  virtual void run(const Context& context) const = 0;
  // One line, for the plan's dump.
  virtual std::string describe(const int64_t* numbers) const = 0;
  // Whether it counts in `kernels_launched`.
  virtual bool is_kernel() const { return true; }
  virtual bool is_call() const { return false; }
  // The Check or Call node whose success or failure this step determines, if any.
  virtual ir::NodeId verdict() const { return ir::kNone; }
  // The steps that this one combines. Running them in sequence has the same effect.
  virtual std::vector<const Step*> parts() const { return {this}; }

  // Adds the reads, writes and records of `part`, which this step runs as a part of itself.
  void absorb(const Step& part);

  std::vector<int> reads, writes;   // storages
  std::vector<ir::NodeId> updates;  // the buffer versions that it produces
  std::vector<int> records;         // the trace's ops that it helps to compute, sorted
};

// Inserts `record`, keeping `records` sorted and free of duplicates.
void add_record(std::vector<int>& records, int record);
// Whether the steps have a RAW, WAR or WAW hazard, and so cannot be reordered.
bool depends(const Step& later, const Step& earlier);
std::string to_string(std::span<const int64_t> sizes);

struct Plan {
  std::vector<Storage> storages = {{ir::kScratchBuffer, 0}, {ir::kScratchBuffer, 0}};
  std::vector<std::unique_ptr<Step>> steps;
  Numbers numbers;
};

}  // namespace tarry::cpu
