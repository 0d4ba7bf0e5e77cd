// A trace: the ops that one thread has recorded since its last cut, as flat lists.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "runtime/memory/buffer.h"
#include "support/host.h"
#include "support/words.h"

namespace tarry::runtime {

// Where one operand of a record lies. The offset counts elements.
struct Operand {
  int64_t slot, offset;
  bool operator==(const Operand&) const = default;
};

// What `Signature::call` throws for a lowered op if no library's kernel should give the same.
struct NoReference : std::exception {};

// All that is known of an op's use except which buffers, offsets and scalars it is given. A
// repeated step finds its signatures ready, and so infers no shapes.
struct Signature {
  struct Geometry {
    ir::DType dtype;
    Words sizes, strides;
    bool written = false;
    bool read = true;   // the op looks at the elements that it finds there
    int64_t bytes = 0;  // of those elements

    bool operator==(const Geometry&) const = default;
  };

  virtual ~Signature() = default;
  // Adds the op to the current builder. `numbers` stands in for the member of that name.
  virtual void lower(std::span<const ir::Place> places, std::span<const ir::Int> numbers,
                     int64_t first_scalar) const = 0;
  // Runs an op that is not lowered, or for the `check` mode one that is, by a library's kernel.
  // `buffers` has the address of each operand's buffer.
  virtual void call(std::span<char* const> buffers, const Operand* operands, const int64_t* scalars,
                    int threads) const = 0;

  // Told when a record will never run, as it depends on a failure.
  virtual void skip() const {}

  bool may_fail() const { return has_checks || !lowered; }

  // Its part in a call that goes on in the background: see open_calls.h.
  enum class Call : uint8_t { None, Starts, Ends };

  int64_t id = 0;  // equal only for signatures that a binding cannot tell apart
  std::string_view name;
  Call background = Call::None;
  bool lowered = false, has_checks = false;
  bool is_guard = false;  // see guard.h
  std::vector<Geometry> operands;
  Words structure;    // what selects a program: the op, dtypes, ranks and modes
  Words numbers;      // integer arguments, which programs are generic in
  uint64_t form = 0;  // a hash of `structure`
  int64_t work = 0;   // roughly, how many elements it touches
  // If it is one product of matrices: the right one, as an operand and in bytes.
  int64_t weight = -1, weight_bytes = 0;
};

// The `work` of a record that may wait for others.
constexpr int64_t kEndlessWork = int64_t{1} << 32;

// What becomes of the arguments that an op writes, if it fails.
enum class WriteKind : uint8_t {
  Visible,   // they keep their contents
  Internal,  // they are poisoned, as they are steps towards a result that the user has yet to get
  // Autograd adds to a gradient, which keeps its contents. If it is poisoned, it counts as zero,
  // since eager would have raised before making it.
  Gradient,
  FirstGradient  // the same, for the first time since it was zeroed
};

struct Record {
  std::shared_ptr<const Signature> signature;
  int first_operand, first_scalar;
  const Site* site = nullptr;  // known only while someone wants it
  WriteKind write_kind = WriteKind::Visible;
  int guard = -1;    // a slot that it depends on without reading it: see guard.h
  int position = 0;  // in the trace that was launched, of which this one may be a part
};

// A buffer, as one trace uses it.
struct Slot {
  BufferRef buffer;
  int last_write = -1;   // the record
  bool defined = false;  // it has contents from before the trace
  bool held = false;     // a storage stood for it at the cut, or a background call uses it
  bool final = true;     // no later part of the launch writes it

  bool written() const { return last_write >= 0; }
  bool temporary() const { return !held && !defined; }
  bool output() const { return held && written(); }
};

struct Trace {
  std::vector<Record> records = {};
  std::vector<Operand> operands = {};
  Words scalars = {};  // integers, and the bits of doubles
  std::vector<Slot> slots = {};
  int64_t work = 0;
  int threads = 1;
  bool early = false;          // it was launched to run while its thread records more
  const Site* site = nullptr;  // of the cut
  uint64_t raises_before = 0;  // `Failure::raises()` at its first record

  std::span<const Operand> operands_of(const Record& record) const {
    return {operands.data() + record.first_operand, record.signature->operands.size()};
  }
  void clear();
  // Equal for traces that can use one binding.
  void describe_exactly(Words& key) const;
  // Splits the trace into what selects a program and what the program is generic in.
  void describe(Words& structure, Words& numbers) const;
  // The trace as a graph, with its numbers as inputs of `tape`.
  ir::Graph lower(ir::Tape& tape, const Words& numbers) const;
};

}  // namespace tarry::runtime
