// Everything about one use of an op except its buffers, offsets and scalars. Signatures are cached,
// so a repeated step does no shape inference.
#pragma once

#include <span>
#include <string>

#include "ir/builder.h"
#include "support/words.h"

namespace tarry::runtime {

struct OperandType {
  ir::DType dtype;
  Words sizes, strides;
  bool written = false;
  bool read = true;   // the op reads the existing contents
  int64_t bytes = 0;  // of those elements

  bool operator==(const OperandType&) const = default;
};

// What an external call is given. Each operand has its buffer's address, and an offset in elements.
struct CallArguments {
  std::span<char* const> buffers;
  std::span<const int64_t> offsets;
  const int64_t* scalars;
  int threads;
};

// Thrown by `Signature::call` for a lowered op that has no comparable reference kernel.
struct NoReference : std::exception {};

struct Signature {
  // Its part in an asynchronous call: see record/async_calls.h.
  enum class Async : uint8_t { None, Start, End };

  virtual ~Signature() = default;
  // Adds the op to the current builder. `numbers` stands in for the member of that name.
  virtual void lower(std::span<const ir::Place> places, std::span<const ir::Int> numbers,
                     int64_t first_scalar) const = 0;
  // Runs the op's fallback kernel. For a lowered op, only the `check` mode calls this.
  virtual void call(const CallArguments& arguments) const = 0;
  // Called if a record of it will never run, because it depends on a failure.
  virtual void skip() const {}

  int64_t id = 0;  // signatures with the same id can share a binding
  std::string_view name;
  std::string declined;  // why the op's lowering does not cover this use
  Async async = Async::None;
  ir::Precision precision = ir::Precision::Highest;
  bool lowered = false, has_checks = false;
  bool is_guard = false;  // see guard.h
  std::vector<OperandType> operands;
  Words structure;    // what selects a program: the op, dtypes, ranks and modes
  Words numbers;      // integer arguments, which programs are generic in
  uint64_t form = 0;  // a hash of `structure`
  int64_t work = 0;   // roughly, how many elements it touches
  // The bytes of the right matrix, if the op is one matmul and that matrix is an operand.
  int64_t weight_bytes = 0;
};

// The `work` of an op that may wait for other processes.
constexpr int64_t kEndlessWork = int64_t{1} << 32;

// As in "f32[4,8], f32[8] -> f32[4,8]".
std::string describe_operands(const Signature& signature);

}  // namespace tarry::runtime
