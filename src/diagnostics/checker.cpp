#include "diagnostics/checker.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "ir/element.h"
#include "runtime/exec/execution.h"
#include "support/stats.h"

namespace tarry::diagnostics {
namespace {

using runtime::Buffer;
using runtime::MapMode;
using runtime::Operand;
using runtime::Record;
using runtime::Signature;
using runtime::Trace;

// Memory that nothing has written reads as NaN, or as an integer with all bits set.
constexpr char kUnwritten = -1;
constexpr double kDriftFactor = 10;

// Null if the buffer has no contents yet.
const char* contents_of(Buffer& buffer) {
  return buffer.allocation ? buffer.device.map(buffer, MapMode::Read) : nullptr;
}

// A whole buffer, as numbers.
class Elements {
 public:
  Elements(ir::DType dtype, std::span<const char> bytes)
      : dtype(dtype), size(std::ssize(bytes) / ir::size_of(dtype)), data_(bytes.data()) {}

  double operator[](int64_t i) const {
    double value = 0;
    ir::with_element(ir::size_of(dtype) == 1 && dtype != ir::DType::I8 ? ir::DType::U8 : dtype,
                     [&]<typename Element>(Element) { value = Element::load(data_, i); });
    return value;
  }
  std::string_view bytes(int64_t i) const {
    return {data_ + i * ir::size_of(dtype), static_cast<size_t>(ir::size_of(dtype))};
  }
  bool is_unwritten(int64_t i) const {
    return std::isnan((*this)[i]) || bytes(i).find_first_not_of(kUnwritten) == std::string::npos;
  }
  // Leaves out the huge values that attention masks use.
  double mean_magnitude() const {
    const double limit = dtype == ir::DType::F16 ? 6e4 : 1e30;
    double total = 0;
    for (int64_t i = 0; i < size; ++i) {
      if (const double magnitude = std::abs((*this)[i]); magnitude < limit) total += magnitude;
    }
    return size > 0 ? total / static_cast<double>(size) : 0;
  }

  const ir::DType dtype;
  const int64_t size;

 private:
  const char* data_;
};

double count_of(const runtime::OperandType& operand) {
  return std::accumulate(operand.sizes.begin(), operand.sizes.end(), 1.0, std::multiplies());
}

double epsilon(ir::DType dtype) {
  if (ir::is_half(dtype)) return dtype == ir::DType::F16 ? 0x1p-10 : 0x1p-7;
  return dtype == ir::DType::F32 ? 0x1p-23 : dtype == ir::DType::F64 ? 0x1p-52 : 0;
}

// Returns the first element that differs by more than the tolerance, or -1. For floats, that is
// `slack` plus a fraction of the element's magnitude and of the buffer's mean magnitude.
int64_t first_mismatch(const Elements& got, const Elements& want, double slack,
                       bool skip_unwritten) {
  const double share = std::max(4 * epsilon(want.dtype), std::sqrt(epsilon(want.dtype)) / 2);
  const double mean = want.mean_magnitude();
  for (int64_t i = 0; i < want.size; ++i) {
    if (got.bytes(i) == want.bytes(i) || (skip_unwritten && want.is_unwritten(i))) continue;
    const double a = got[i], b = want[i];
    const bool close =
        a == b || (std::isnan(a) && std::isnan(b)) ||
        (std::isfinite(b) && std::abs(a - b) <= slack + share * (std::abs(b) + mean));
    if (!close || !ir::is_float(want.dtype)) return i;
  }
  return -1;
}

double largest_gap(const Elements& a, const Elements& b) {
  double gap = 0;
  for (int64_t i = 0; i < a.size; ++i) gap = std::fmax(gap, std::abs(a[i] - b[i]));
  return gap;
}

std::string heading(const Record& record) {
  return "tarry: " + std::string(record.signature->name) + " (" +
         describe_operands(*record.signature) + ") at " + to_string(record.site);
}

[[noreturn]] void report(const Record& record, const char* fault, const Elements& got,
                         const Elements& want, int64_t element) {
  std::ostringstream text;
  text.precision(9);
  text << heading(record) << fault << ": element " << element << " is " << got[element] << ", not "
       << want[element];
  throw std::runtime_error(text.str());
}

}  // namespace

Checker::Checker(const Trace& trace, runtime::Device& device)
    : trace_(trace), device_(device), copies_(trace.slots.size()) {
  for (size_t i = 0; i < copies_.size(); ++i) {
    const char* data = contents_of(*trace.slots[i].buffer);
    if (!trace.slots[i].defined || data == nullptr) continue;
    const Bytes contents(data, data + trace.slots[i].buffer->bytes);
    copies_[i] = {contents, contents, true};
  }
}

void Checker::verify() {
  const int count = static_cast<int>(trace_.records.size());
  std::vector<int> last_use(copies_.size());
  for (int index = 0; index < count; ++index) {
    for (const Operand& operand : trace_.operands_of(trace_.records[index]))
      last_use[operand.slot] = index;
  }
  for (int index = 0; index < count; ++index) {
    replay(trace_.records[index]);
    for (const Operand& operand : trace_.operands_of(trace_.records[index])) {
      if (last_use[operand.slot] == index && !trace_.slots[operand.slot].output())
        copies_[operand.slot] = {};
    }
  }
  for (int index = 0; index < count; ++index) compare_results(index);
}

void Checker::replay(const Record& record) {
  const Signature& signature = *record.signature;
  const std::span used = trace_.operands_of(record);
  if (signature.is_guard) return;
  const bool collective = signature.async != Signature::Async::None;
  const bool reproducible = !collective && std::ranges::all_of(used, [&](const Operand& operand) {
    return copies_[operand.slot].reproducible;
  });
  Memory replayed, eager;
  for (size_t i = 0; i < used.size(); ++i) {
    Copies& copies = copies_[used[i].slot];
    if (collective || signature.operands[i].written) copies.reproducible = reproducible;
    if (!copies.started)
      copies.replayed.assign(trace_.slots[used[i].slot].buffer->bytes, kUnwritten);
    replayed.emplace(used[i].slot, copies.replayed);
    eager.emplace(used[i].slot, copies.eager);
  }
  if (collective) return;
  Memory expected = replayed;
  // This op succeeded in the program, so it may fail here only on inputs from a collective.
  const auto attempt = [&](const char* fault, const auto& run) {
    try {
      return run();
    } catch (const std::exception& error) {
      if (reproducible) throw std::runtime_error(heading(record) + fault + error.what());
      return false;
    }
  };
  const bool ran = attempt(" fails when it runs alone: ", [&] {
    return signature.lowered ? (run_on_device(record, replayed), true)
                             : run_on_cpu(record, replayed);
  });
  // If the CPU kernel leaves a new result unwritten, the device's value stands in for it.
  for (const auto& [slot, bytes] : replayed) {
    if (!copies_[slot].started) expected[slot] = eager[slot] = bytes;
  }
  const auto run_reference = [&] { return run_on_cpu(record, expected); };
  if (ran && signature.lowered && attempt(" fails in PyTorch's CPU kernel: ", run_reference))
    compare_op(record, replayed, expected);
  try {
    if (!run_on_cpu(record, eager)) eager = replayed;
  } catch (const std::exception&) {
    eager = replayed;  // different rounding may have given this run invalid indices
  }
  for (size_t i = 0; i < used.size(); ++i) {
    Copies& copies = copies_[used[i].slot];
    if (copies.started && !signature.operands[i].written) continue;
    copies = {replayed[used[i].slot], eager[used[i].slot], true, copies.reproducible};
  }
}

void Checker::compare_op(const Record& record, const Memory& ours, const Memory& expected) const {
  ++stats().ops_checked;
  const auto& operands = record.signature->operands;
  const std::span used = trace_.operands_of(record);
  // With cancellation, the error scales with the inputs and their running sum, not with the result.
  double rounding = 0, summing = 0;
  for (size_t i = 0; i < used.size(); ++i) {
    const Elements input(operands[i].dtype, copies_[used[i].slot].replayed);
    if (!ir::is_float(input.dtype)) continue;
    const double magnitude = input.mean_magnitude();
    rounding += epsilon(input.dtype) * magnitude;
    summing += epsilon(ir::math_type(input.dtype)) * magnitude * count_of(operands[i]);
  }
  for (size_t i = 0; i < used.size(); ++i) {
    if (!operands[i].written) continue;
    const Elements got(operands[i].dtype, ours.at(used[i].slot));
    const Elements want(operands[i].dtype, expected.at(used[i].slot));
    const int64_t at =
        first_mismatch(got, want, 4 * (rounding + summing / count_of(operands[i])), false);
    if (at >= 0) report(record, " differs from PyTorch's CPU kernel", got, want, at);
  }
}

void Checker::run_on_device(const Record& record, Memory& memory) const {
  Trace alone;
  alone.records.push_back({record.signature, 0, 0, record.site});
  alone.scalars.assign(trace_.scalars.begin() + record.first_scalar, trace_.scalars.end());
  alone.threads = trace_.threads;
  std::vector<int64_t> slots;
  for (const Operand& operand : trace_.operands_of(record)) {
    const int64_t slot = std::ranges::find(slots, operand.slot) - slots.begin();
    if (slot == std::ssize(slots)) {
      const Bytes& bytes = memory[operand.slot];
      runtime::BufferRef buffer(new Buffer(std::ssize(bytes), device_));
      std::ranges::copy(bytes, device_.map(*buffer, MapMode::Upload));
      alone.slots.push_back({.buffer = std::move(buffer), .defined = true, .held = true});
      slots.push_back(operand.slot);
    }
    if (record.signature->operands[alone.operands.size()].written) alone.slots[slot].last_write = 0;
    alone.operands.push_back({slot, operand.offset});
  }
  std::vector<int> no_splits;
  const runtime::BoundProgram bound = device_.programs.prepare(alone, no_splits);
  const runtime::Arguments arguments = arguments_of(alone, *bound.program);
  runtime::ErrorPropagation propagation(arguments.buffers,
                                        [&] { return bound.program->dependences; });
  runtime::Execution execution{bound, arguments, propagation};
  bound.binding->run(execution);
  if (const auto failure = propagation.finish()) std::rethrow_exception(failure->error);
  for (size_t i = 0; i < slots.size(); ++i) {
    Buffer& buffer = *alone.slots[i].buffer;
    std::copy_n(contents_of(buffer), buffer.bytes, memory[slots[i]].data());
  }
}

// Returns false if the op has no comparable CPU kernel, as is the case for random ops.
bool Checker::run_on_cpu(const Record& record, Memory& memory) const {
  std::vector<char*> buffers;
  for (const Operand& operand : trace_.operands_of(record)) {
    memory[operand.slot].reserve(1);  // even an empty buffer needs an address of its own
    buffers.push_back(memory[operand.slot].data());
  }
  try {
    record.signature->call({buffers, trace_.offsets_of(record),
                            trace_.scalars.data() + record.first_scalar, trace_.threads});
  } catch (const runtime::NoReference&) {
    return false;
  }
  return true;
}

void Checker::compare_results(int index) const {
  const Record& record = trace_.records[index];
  const std::span used = trace_.operands_of(record);
  for (size_t i = 0; i < used.size(); ++i) {
    const runtime::Slot& slot = trace_.slots[used[i].slot];
    const Copies& copies = copies_[used[i].slot];
    const ir::DType dtype = record.signature->operands[i].dtype;
    if (!record.signature->operands[i].written || !slot.output() || slot.last_write != index ||
        !copies.reproducible || contents_of(*slot.buffer) == nullptr ||
        dtype == ir::DType::Opaque) {
      continue;
    }
    const Elements got(dtype, {contents_of(*slot.buffer), copies.replayed.size()});
    const Elements want(dtype, copies.replayed);
    const double drift = largest_gap(want, {dtype, copies.eager});
    if (drift > 0 && !ir::is_float(dtype)) continue;  // a near tie that depends on rounding
    const int64_t at = first_mismatch(got, want, kDriftFactor * drift, true);
    if (at >= 0) report(record, " is right alone, but wrong in the fused program", got, want, at);
  }
}

}  // namespace tarry::diagnostics
