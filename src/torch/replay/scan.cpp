#include "torch/replay/scan.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>

#include "ir/library/loop.h"
#include "runtime/record/record.h"
#include "support/lru.h"
#include "support/settings.h"
#include "torch/device/capture.h"
#include "torch/device/device.h"
#include "torch/device/host_tensor.h"
#include "torch/device/storage.h"
#include "torch/dispatch/overrides.h"
#include "torch/signature/invocation.h"

namespace tarry::aten {
namespace {

using runtime::OperandType;
using runtime::Record;
using runtime::Trace;

// The ops of one round. Its first slots are the carries, and then the parts of the sequences.
struct Body {
  Trace trace;  // without its buffers
  Words bytes;  // of each slot
  size_t carries, sequences;
  Words invariants = {}, results = {};  // slots
};

// Its operands are the carries, the sequences, the whole buffers of the invariants, and the
// results. Its numbers are the body's: the slots' bytes, and then each record's windows and
// integers.
class ScanSignature : public runtime::Signature {
 public:
  ScanSignature(Body body, std::vector<OperandType> types) : body_(std::move(body)) {
    static const char kKind = 0;
    name = "tarry::scan";
    lowered = true;
    operands = std::move(types);
    structure = {std::bit_cast<int64_t>(&kKind), static_cast<int64_t>(body_.carries),
                 static_cast<int64_t>(body_.sequences), std::ssize(body_.bytes)};
    for (const Words* slots : {&body_.invariants, &body_.results}) add_to_structure(*slots);
    for (const OperandType& type : operands)
      add_to_structure({static_cast<int64_t>(type.dtype), std::ssize(type.sizes)});
    numbers = body_.bytes;
    for (const Record& record : body_.trace.records) describe(record);
    form = WordsHash()(structure);
    work *= operands[body_.carries].sizes[0];
  }

  void lower(std::span<const ir::Place> places, std::span<const ir::Int> numbers,
             int64_t first_scalar) const override {
    const size_t carries = body_.carries, arguments = carries + body_.sequences;
    const std::span results = places.last(body_.results.size());
    std::vector<ir::Value> inputs;
    for (const ir::Place& place : places.first(places.size() - results.size()))
      inputs.push_back(ops::read(place));

    ir::Loop loop(inputs[carries].size(0), false);
    std::vector<ir::NodeId> buffers(body_.bytes.size(), ir::kNone);
    std::vector<ir::Place> outputs;
    for (size_t i = 0; i < carries; ++i) {
      const auto [value, next] = loop.carry(inputs[i]);
      buffers[i] = value.node;
      outputs.push_back(next);
    }
    for (size_t i = carries; i < arguments; ++i) buffers[i] = loop.slice(inputs[i]).node;
    for (size_t i = arguments; i < inputs.size(); ++i)
      buffers[body_.invariants[i - arguments]] = loop.invariant(inputs[i]).node;
    for (const ir::Place& whole : results.subspan(carries))
      outputs.push_back(
          loop.stacked({whole.shape().begin() + 1, whole.shape().end()}, whole.dtype));
    lower_records(buffers, numbers, first_scalar);
    for (size_t i = 0; i < outputs.size(); ++i) {
      ops::write(outputs[i],
                 ops::read({buffers[body_.results[i]], outputs[i].dtype, outputs[i].window}));
    }
    loop.finish();
    for (size_t i = 0; i < outputs.size(); ++i) ops::write(results[i], loop.result(outputs[i]));
  }

  void call(const runtime::CallArguments&) const override { throw runtime::NoReference(); }

 private:
  void add_to_structure(const Words& words) {
    structure.push_back(std::ssize(words));
    structure.insert(structure.end(), words.begin(), words.end());
  }

  void describe(const Record& record) {
    const Signature& op = *record.signature;
    add_to_structure(op.structure);
    for (const OperandType* type = op.operands.data();
         const auto [slot, offset] : body_.trace.operands_of(record)) {
      structure.push_back(slot);
      numbers.insert(numbers.end(), type->sizes.begin(), type->sizes.end());
      numbers.insert(numbers.end(), type->strides.begin(), type->strides.end());
      numbers.push_back(offset);
      ++type;
    }
    numbers.insert(numbers.end(), op.numbers.begin(), op.numbers.end());
    work += op.work;
  }

  // Declares a temporary for each slot that has no buffer yet.
  void lower_records(std::vector<ir::NodeId>& buffers, std::span<const ir::Int> numbers,
                     int64_t first_scalar) const {
    ir::Builder& builder = ir::Builder::current();
    const auto take = [&](size_t count) {
      const std::span taken = std::exchange(numbers, numbers.subspan(count)).first(count);
      return ir::Shape(taken.begin(), taken.end());
    };
    for (ir::NodeId& buffer : buffers) {
      const ir::Int bytes = take(1)[0];
      if (buffer == ir::kNone) buffer = builder.declare_buffer(ir::kScratchBuffer, bytes);
    }
    for (int index = 0; const Record& record : body_.trace.records) {
      const Signature& op = *record.signature;
      const std::span used = body_.trace.operands_of(record);
      std::vector<ir::Place> places;
      for (size_t i = 0; i < used.size(); ++i) {
        const size_t rank = op.operands[i].sizes.size();
        const ir::Shape sizes = take(rank), strides = take(rank);
        places.push_back(
            {buffers[used[i].slot], op.operands[i].dtype, make_window(sizes, strides, take(1)[0])});
      }
      op.lower(places, take(op.numbers.size()), first_scalar + record.first_scalar);
      for (const runtime::Operand& operand : used) {
        if (body_.trace.slots[operand.slot].last_write == index)
          builder.freeze(buffers[operand.slot]);
      }
      ++index;
    }
  }

  Body body_;
};

// Equal scans share a signature, and so a binding.
std::shared_ptr<const runtime::Signature> intern(std::shared_ptr<ScanSignature> signature) {
  constexpr int64_t kMostWords = 1 << 18;
  static auto& known = *new Lru<Words, std::shared_ptr<const runtime::Signature>, WordsHash>();
  static int64_t next_id = int64_t{1} << 61;  // between those of ops and of guards
  Words key = signature->structure;
  key.insert(key.end(), signature->numbers.begin(), signature->numbers.end());
  for (const OperandType& type : signature->operands) {
    key.insert(key.end(), type.sizes.begin(), type.sizes.end());
    key.insert(key.end(), type.strides.begin(), type.strides.end());
  }
  if (const auto* same = known.find(key)) return *same;
  signature->id = next_id++;
  return known.insert(key, std::move(signature), std::ssize(key), kMostWords);
}

ir::DType dtype_of(const at::Tensor& x) {
  return ops::from_scalar_type(static_cast<int>(x.scalar_type()));
}

OperandType type_of(const at::Tensor& x, bool written) {
  return {dtype_of(x), x.sizes().vec(), x.strides().vec(),
          written,     !written,        static_cast<int64_t>(x.nbytes())};
}

bool can_be_operand(const at::Tensor& x) {
  return is_ordinary(x) && x.numel() > 0 && dtype_of(x) != ir::DType::Opaque && !x.is_neg() &&
         !(at::GradMode::is_enabled() && x.requires_grad());
}

// A random op would draw the same numbers in each round.
bool can_repeat(const Record& record) {
  const auto* op = dynamic_cast<const OpSignature*>(record.signature.get());
  return op != nullptr && op->lowered && !op->has_checks && !op->op.seeded;
}

// Returns the one dtype with which the ops read a slot, or else Opaque.
ir::DType dtype_of(const Trace& trace, int64_t slot) {
  std::optional<ir::DType> dtype;
  for (const Record& record : trace.records) {
    const std::span used = trace.operands_of(record);
    for (size_t i = 0; i < used.size(); ++i) {
      const ir::DType own = record.signature->operands[i].dtype;
      if (used[i].slot == slot) dtype = dtype.value_or(own) == own ? own : ir::DType::Opaque;
    }
  }
  return dtype.value_or(ir::DType::Opaque);
}

// `body.trace` still has the buffers of the invariants.
std::optional<Tensors> record_loop(Body body, const Tensors& inputs, const Tensors& first_results) {
  std::vector<OperandType> types;
  std::vector<runtime::BufferView> operands;
  const auto add = [&](const at::Tensor& x, bool written) {
    check_within_storage(x);
    types.push_back(type_of(x, written));
    operands.push_back({&buffer_of(x.storage()), x.storage_offset()});
  };
  for (const at::Tensor& x : inputs) add(x, false);
  std::vector<runtime::BufferRef> held;
  for (int64_t slot = std::ssize(inputs); slot < std::ssize(body.bytes); ++slot) {
    if (!body.trace.slots[slot].buffer) continue;
    const ir::DType dtype = dtype_of(body.trace, slot);
    const int64_t bytes = body.bytes[slot];
    if (dtype == ir::DType::Opaque || bytes == 0 || bytes % size_of(dtype) != 0)
      return std::nullopt;
    body.invariants.push_back(slot);
    types.push_back({dtype, {bytes / size_of(dtype)}, {1}, false, true, bytes});
    operands.push_back({held.emplace_back(std::move(body.trace.slots[slot].buffer)).get(), 0});
  }
  Tensors results;
  for (const at::Tensor& first : first_results) {
    Words sizes = first.sizes().vec();
    if (results.size() >= body.carries) sizes.insert(sizes.begin(), inputs.back().size(0));
    add(results.emplace_back(first.new_empty(sizes)), true);
  }
  const Words scalars = body.trace.scalars;
  const auto signature = intern(std::make_shared<ScanSignature>(std::move(body), std::move(types)));
  with_torch_errors([&] { runtime::record({signature, operands, scalars}); });
  return results;
}

}  // namespace

std::optional<Tensors> record_scan(const std::function<Tensors()>& first_round,
                                   const Tensors& arguments, const Tensors& carries,
                                   const Tensors& sequences) {
  const auto is_whole = [&](const at::Tensor& x) {
    return can_be_operand(x) && x.device() == sequences.at(0).device() && x.is_contiguous();
  };
  Tensors inputs = carries;
  inputs.insert(inputs.end(), sequences.begin(), sequences.end());
  if (runtime::Capture::current() != nullptr || settings().mode.number() == kCheck ||
      c10::impl::TorchDispatchModeTLS::any_modes_set() ||
      !std::ranges::all_of(inputs, can_be_operand) || !std::ranges::all_of(arguments, is_whole)) {
    first_round();
    return std::nullopt;
  }
  std::vector<runtime::Buffer*> buffers;
  for (const at::Tensor& x : arguments) buffers.push_back(&buffer_of(x.storage()));
  Capture capture(Capture::Mode::Observe, buffers);
  const Tensors results = first_round();
  const auto is_alike = [](const at::Tensor& a, const at::Tensor& b) {
    return a.sizes() == b.sizes() && a.dtype() == b.dtype();
  };
  if (results.empty() || results.size() < carries.size() ||
      !std::ranges::all_of(results, is_whole) ||
      !std::equal(carries.begin(), carries.end(), results.begin(), is_alike)) {
    return std::nullopt;
  }
  Body body{{}, {}, carries.size(), sequences.size()};
  for (const at::Tensor& x : results)
    body.results.push_back(capture.add_result(buffer_of(x.storage())));
  for (const runtime::Slot& slot : capture.trace().slots) {
    if (&slot.buffer->device != &buffers[0]->device) return std::nullopt;
    body.bytes.push_back(slot.buffer->bytes);
  }
  capture.end();
  const Trace& trace = capture.trace();
  if (!capture.fault().empty() || !std::ranges::all_of(trace.records, can_repeat) ||
      std::ranges::any_of(std::span(trace.slots).first(arguments.size()),
                          &runtime::Slot::written)) {
    return std::nullopt;
  }
  body.trace = {trace.records, trace.operands, trace.scalars};
  for (const runtime::Slot& slot : trace.slots)
    body.trace.slots.push_back({slot.buffer ? share(*slot.buffer) : nullptr, slot.last_write});
  return record_loop(std::move(body), inputs, results);
}

}  // namespace tarry::aten
