#include "diagnostics/fingerprint.h"

#include <algorithm>

namespace tarry::diagnostics {
namespace {

using WeakSignature = std::weak_ptr<const runtime::Signature>;

std::string name_of(const WeakSignature& weak) {
  const auto signature = weak.lock();
  return signature ? std::string(signature->name) : "another op";
}

// Describes the most significant difference between two signatures: op, operand types or strides.
std::string contrast(const WeakSignature& newer, const WeakSignature& older) {
  std::string name = name_of(newer);
  if (name != name_of(older)) return name + " in place of " + name_of(older);
  const auto now = newer.lock(), then = older.lock();
  if (!now || !then) return name;
  const std::string operands = describe_operands(*now), before = describe_operands(*then);
  if (operands != before) return name + " (" + operands + ") in place of (" + before + ")";
  const bool same_strides =
      std::ranges::equal(now->operands, then->operands, {}, &runtime::OperandType::strides,
                         &runtime::OperandType::strides);
  return name + (same_strides ? " with other arguments" : " with other strides");
}

}  // namespace

TraceFingerprint::TraceFingerprint(const runtime::Trace& trace) : cut_(trace.site) {
  ops_.reserve(trace.records.size());
  for (const runtime::Record& record : trace.records) {
    Op op{record.signature, record.site, record.signature->form, 0, 0};
    for (const runtime::Operand& operand : trace.operands_of(record)) {
      const runtime::Slot& slot = trace.slots[operand.slot];
      op.wiring = op.wiring * 0x9e3779b1 + operand.slot;
      op.kept += slot.output() && slot.last_write == std::ssize(ops_) ? 1 : 0;
    }
    ops_.push_back(std::move(op));
  }
}

TraceFingerprint::Overlap TraceFingerprint::overlap(const TraceFingerprint& other) const {
  const size_t shorter = std::min(ops_.size(), other.ops_.size());
  Overlap same;
  while (same.head < shorter && ops_[same.head].form == other.ops_[same.head].form) ++same.head;
  while (same.tail < shorter &&
         ops_.rbegin()[same.tail].form == other.ops_.rbegin()[same.tail].form)
    ++same.tail;
  return same;
}

int64_t TraceFingerprint::similarity(const TraceFingerprint& other) const {
  constexpr int64_t kWhole = 1 << 24;
  const auto [shorter, longer] = std::minmax({std::ssize(ops_), std::ssize(other.ops_)});
  const auto [head, tail] = overlap(other);
  const int64_t share = kWhole * std::min<int64_t>(head + tail, shorter) / longer;
  if (cut_ != nullptr && cut_ == other.cut_) return share + kWhole;
  return 2 * share > kWhole ? share : 0;
}

Difference TraceFingerprint::difference_from(const TraceFingerprint& older) const {
  const Overlap same = overlap(older);
  if (same.head < std::max(ops_.size(), older.ops_.size())) return other_ops(older, same);
  for (size_t i = 0; i < ops_.size(); ++i) {
    const Op &op = ops_[i], &old = older.ops_[i];
    if (op.wiring != old.wiring) return {name_of(op.signature) + " uses other tensors", op.site};
    if (op.kept != old.kept) {
      return {"the result of " + name_of(op.signature) +
                  (op.kept > old.kept ? " is kept" : " is dropped"),
              op.site};
    }
  }
  return other_numbers(older);
}

Difference TraceFingerprint::other_ops(const TraceFingerprint& older, Overlap same) const {
  const auto [shorter, longer] = std::minmax({ops_.size(), older.ops_.size()});
  if (same.head + same.tail < shorter) {
    const Op &op = ops_[same.head], &old = older.ops_[same.head];
    if (shorter == longer || name_of(op.signature) == name_of(old.signature)) {
      return {contrast(op.signature, old.signature), op.site};
    }
  }
  // Ops were inserted or removed. Within a run of equal ops, only source lines can tell where.
  size_t first = std::min(same.head, shorter - same.tail);
  const auto same_line = [&](size_t i) {
    return older.ops_[i].site == nullptr || ops_[i].site == older.ops_[i].site;
  };
  while (first < same.head && same_line(first)) ++first;
  const bool grew = ops_.size() == longer;
  const Op& op = (grew ? ops_ : older.ops_)[first];
  const size_t count = longer - shorter;
  return {std::to_string(count) + (grew ? " more" : " fewer") +
              (count == 1 ? " op, " : " ops, starting with ") + name_of(op.signature),
          op.site};
}

// The structure is the same, so the older program must have failed a shape guard.
Difference TraceFingerprint::other_numbers(const TraceFingerprint& older) const {
  for (size_t i = 0; i < ops_.size(); ++i) {
    const auto now = ops_[i].signature.lock(), then = older.ops_[i].signature.lock();
    if (now && then && now->lowered &&
        (now->numbers != then->numbers || now->operands != then->operands)) {
      return {"a size or mode that it relied on has changed: " + contrast(now, then), ops_[i].site};
    }
  }
  return {"its tensors lie elsewhere in their storages"};
}

}  // namespace tarry::diagnostics
