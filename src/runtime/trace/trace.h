// A trace: the ops that one thread has recorded since its last cut, as flat lists.
#pragma once

#include "runtime/memory/buffer.h"
#include "runtime/trace/signature.h"
#include "support/host.h"

namespace tarry::runtime {

// Where one operand of a record lies. The offset counts elements.
struct Operand {
  int64_t slot, offset;
  bool operator==(const Operand&) const = default;
};

// What happens to the arguments that an op writes, if the op fails.
enum class WriteKind : uint8_t {
  Visible,   // they keep their contents
  Internal,  // they are poisoned, as they are intermediates that the user cannot see yet
  // Autograd adds to a gradient, which keeps its contents. If it is poisoned, it counts as zero,
  // since eager would have raised before making it.
  Gradient,
  FirstGradient  // the same, for the first time since it was zeroed
};

struct Record {
  std::shared_ptr<const Signature> signature;
  int first_operand, first_scalar;
  const Site* site = nullptr;  // set only if the diagnostics ask for it
  WriteKind write_kind = WriteKind::Visible;
  int guard = -1;  // a slot that it depends on without reading it: see guard.h
};

// A buffer, as one trace uses it.
struct Slot {
  BufferRef buffer;
  int last_write = -1;   // the record
  bool defined = false;  // it has contents from before the trace
  bool held = false;     // a storage referred to it at the cut, or an asynchronous call uses it
  bool renewed = false;  // a replay computes it afresh, so its old contents do not count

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
  bool has_calls = false;      // it contains a fallback op; collectives do not count
  bool early = false;          // it was launched to run while its thread records more
  const Site* site = nullptr;  // of the cut
  uint64_t raises_before = 0;  // `Failure::raises()` at its first record

  std::span<const Operand> operands_of(const Record& record) const {
    return {operands.data() + record.first_operand, record.signature->operands.size()};
  }
  std::span<const int64_t> scalars_of(const Record& record) const;
  Words offsets_of(const Record& record) const;
  std::vector<Buffer*> buffers() const;
  // For each operand: whether it is all of a buffer, through the same window as in the last lowered
  // op on that buffer. Most are, and sharing their sizes keeps the tape short.
  std::vector<bool> repeated_windows() const;
  void clear();
  // Equal for traces that can use one binding.
  void describe_exactly(Words& key) const;
  // Splits the trace into what selects a program and what the program is generic in. The numbers
  // are each slot's bytes, and then for each record its operands' windows and its integers. A
  // window is sizes, strides and an offset, and is left out for a call and for a repeated one.
  void describe(Words& structure, Words& numbers) const;
};

}  // namespace tarry::runtime
