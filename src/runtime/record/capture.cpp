#include "runtime/record/capture.h"

#include "runtime/record/async_calls.h"
#include "runtime/record/record.h"

namespace tarry::runtime {

void Capture::Release::operator()(Buffer* buffer) const { release(buffer); }

Capture::Capture(Mode mode, std::span<Buffer* const> arguments) : mode_(mode) {
  if (current_ != nullptr) throw std::runtime_error("tarry: this thread is capturing already");
  for (Buffer* buffer : arguments) add_slot(*buffer, Origin::Argument);
  current_ = this;
}

Capture::~Capture() {
  if (current_ == this) current_ = nullptr;
}

void Capture::refuse(const char* what) {
  if (current_ == nullptr) return;
  if (!diverts()) return void(current_->fault_ = what);
  current_->fault_ =
      std::string(what) + ", at " + to_string(host().caller()) + ", cannot be captured in a graph";
  throw std::runtime_error("tarry: " + current_->fault_ +
                           ". Move it out of the capture, and run the step once beforehand.");
}

int Capture::add_slot(Buffer& buffer, Origin origin) {
  trace_.slots.push_back({share(buffer)});
  sources_.push_back({origin, buffer.bytes, &buffer.device});
  return slots_[&buffer] = static_cast<int>(sources_.size()) - 1;
}

void Capture::adopt(Buffer& buffer) { add_slot(buffer, Origin::Unused); }

int Capture::slot_for(Buffer& buffer, bool changes) {
  const auto known = slots_.find(&buffer);
  const int slot = known != slots_.end() ? known->second : add_slot(buffer, Origin::Outside);
  Origin& origin = sources_[slot].origin;
  if (origin == Origin::Unused) origin = buffer.defined ? Origin::Outside : Origin::Computed;
  if (mode_ == Mode::Observe && origin == Origin::Outside && changes)
    fault_ = "replays would share a constant that may change";
  return slot;
}

void Capture::add(const OpUse& op) {
  Record& record = add_record(trace_, op, std::bind_front(&Capture::slot_for, this));
  // An observed op's guard is its caller's, and the next caller brings its own.
  if (op.guard != nullptr && mode_ == Mode::Divert) record.guard = slot_for(*op.guard, false);
}

void Capture::end() {
  if (current_ != this)
    throw std::runtime_error("tarry: this thread is not capturing this graph, so cannot end it");
  current_ = nullptr;
  slots_ = {};
  const auto not_computed = std::make_shared<Failure>(std::make_exception_ptr(std::runtime_error(
      "tarry: this tensor was made while a graph was captured, and has no values until that graph "
      "is replayed")));
  for (size_t i = 0; i < sources_.size(); ++i) {
    Slot& slot = trace_.slots[i];
    const Origin origin = sources_[i].origin;
    const bool is_result = mode_ == Mode::Divert && origin == Origin::Computed && slot.buffer->held;
    slot.renewed = is_result && slot.written();
    if (slot.renewed) {
      slot.buffer->status = {not_computed, Status::Contents::Poisoned};
      slot.buffer->defined = true;
    }
    if (!is_result && origin != Origin::Outside) slot.buffer = nullptr;
  }
}

void Capture::append_to(Recorder& own, Lock& lock, const std::vector<Buffer*>& buffers,
                        std::span<const int64_t> scalars) const {
  std::vector<BufferView> operands;
  for (const Record& record : trace_.records) {
    operands.clear();
    for (const auto [slot, offset] : trace_.operands_of(record))
      operands.push_back({buffers[slot], offset});
    OpUse op{record.signature, operands,
             scalars.subspan(record.first_scalar, trace_.scalars_of(record).size()),
             record.write_kind, record.guard >= 0 ? buffers[record.guard] : own.guard.get()};
    if (current_ != nullptr) {
      current_->add(op);
      if (diverts()) continue;
    }
    if (!op.signature->lowered) ++stats().aten_call_counter(std::string(op.signature->name));
    end_async_calls(lock, own, op);
    own.append(lock, std::move(op));
  }
}

Capture::Created Capture::replay(std::span<Buffer* const> arguments,
                                 std::span<const int64_t> scalars) const {
  if (!fault_.empty()) throw std::runtime_error("tarry: the capture has failed, as " + fault_);
  Created created(sources_.size());
  std::vector<Buffer*> buffers(arguments.begin(), arguments.end());
  for (size_t i = arguments.size(); i < sources_.size(); ++i) {
    const auto [origin, bytes, device] = sources_[i];
    if (origin == Origin::Computed && !trace_.slots[i].buffer)
      created[i].reset(make_buffer(bytes, *device));
    buffers.push_back(created[i] ? created[i].get() : trace_.slots[i].buffer.get());
  }
  Recorder& own = Recorder::current();
  const bool runs_in_place = mode_ == Mode::Divert && !diverts();
  const bool alone = runs_in_place && own.whole_steps == 0;
  record_together([&] {
    Lock lock = lock_runtime();
    if (alone) own.cut(lock, "the replay of a graph");
    const size_t first_slot = own.trace.slots.size(), first_record = own.trace.records.size();
    append_to(own, lock, buffers, scalars);
    stats().ops_replayed += std::ssize(trace_.records);
    if (!runs_in_place) return;
    // If another thread has cut the replay, its first part has already renewed some results.
    const bool uncut = own.trace.records.size() == first_record + trace_.records.size();
    for (const Slot& shared : trace_.slots) {
      Slot* const slot = shared.buffer ? own.find_slot(*shared.buffer) : nullptr;
      if (slot == nullptr) continue;
      slot->held = true;  // another graph may read it, even once its tensors are gone
      slot->renewed |= shared.renewed && uncut && slot >= own.trace.slots.data() + first_slot;
    }
    created.clear();
    if (!alone) return;
    own.cut(lock, "the replay of a graph");
    Executor::wake_all();
  });
  return created;
}

}  // namespace tarry::runtime
