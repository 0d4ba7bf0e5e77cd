#include "ir/int.h"

#include <algorithm>
#include <utility>

#include "ir/error.h"

namespace tarry::ir {
namespace {

using Code = Tape::Code;

thread_local Tape* recording = nullptr;

// This wraps instead of overflowing, because inputs may be anything until their guard is reached.
int64_t arithmetic(Code code, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  switch (code) {
    case Code::Add: return static_cast<int64_t>(x + y);
    case Code::Sub: return static_cast<int64_t>(x - y);
    case Code::Mul: return static_cast<int64_t>(x * y);
    case Code::Div: return b == 0 || b == -1 ? static_cast<int64_t>(x * y) : a / b;
    case Code::Mod: return b == 0 || b == -1 ? 0 : a % b;
    case Code::Min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

}  // namespace

Tape::Recording::Recording(Tape& tape) {
  ensure(recording == nullptr, "tapes do not nest");
  recording = &tape;
  tape.table_.assign(1024, 0);
}

Tape::Recording::~Recording() {
  recording->table_ = std::vector<uint32_t>();
  recording->same_as_ = std::vector<uint32_t>();
  recording->entries_.shrink_to_fit();
  recording = nullptr;
}

uint32_t& Tape::bucket(Entry entry) {
  const uint64_t key = (uint64_t{entry.a} << 32 | entry.b) * 31 + static_cast<uint64_t>(entry.code);
  for (size_t i = (key * 0x9e3779b97f4a7c15) >> 32;; ++i) {
    uint32_t& slot = table_[i & (table_.size() - 1)];
    if (slot == 0 || entries_[slot] == entry) return slot;
  }
}

uint32_t Tape::append(Entry entry) {
  if (2 * entries_.size() > table_.size()) {
    table_.assign(4 * table_.size(), 0);
    for (uint32_t id = 1; id < entries_.size(); ++id) bucket(entries_[id]) = id;
  }
  uint32_t& slot = bucket(entry);
  if (slot == 0) {
    slot = entries_.size();
    entries_.push_back(entry);
    same_as_.push_back(slot);
  }
  return slot;
}

Int Tape::input(size_t position, int64_t value) {
  return {value, append({Code::Input, static_cast<uint32_t>(position), 0})};
}

Int Tape::representative(Int x) {
  while (same_as_[x.id_] != x.id_) x.id_ = same_as_[x.id_] = same_as_[same_as_[x.id_]];
  return x;
}

uint32_t Tape::place(Int x) {
  if (x.id_ != 0) return x.id_;
  const auto bits = static_cast<uint64_t>(x.value_);
  return append({Code::Constant, static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)});
}

Int Tape::compute(Code code, Int a, Int b) {
  const int64_t value = arithmetic(code, a.value_, b.value_);
  if (a.id_ == 0 && b.id_ == 0) return value;
  a = recording->representative(a);
  b = recording->representative(b);
  if ((code == Code::Add || code == Code::Mul) && a.id_ < b.id_) std::swap(a, b);
  if (a.id_ == 0 && (b.id_ == 0 || (a.value_ == 0 && (code == Code::Div || code == Code::Mod)))) {
    return value;
  }
  if (a.id_ == b.id_ && (code == Code::Sub || code == Code::Mod)) return 0;
  if (b.id_ == 0 && b.value_ == 0) {
    if (code == Code::Add || code == Code::Sub) return a;
    if (code == Code::Mul) return 0;
  }
  if (b.id_ == 0 && b.value_ == 1) {
    if (code == Code::Mul || code == Code::Div) return a;
    if (code == Code::Mod) return 0;
  }
  return {value, recording->append({code, recording->place(a), recording->place(b)})};
}

bool Tape::equal(Int a, Int b) {
  const bool answer = a.value_ == b.value_;
  if (a.id_ == b.id_) return answer;
  a = recording->representative(a);
  b = recording->representative(b);
  if (a.id_ == b.id_) return answer;
  if (a.id_ < b.id_) std::swap(a, b);
  recording->append({answer ? Code::Equal : Code::Unequal, a.id_, recording->place(b)});
  if (answer) recording->same_as_[a.id_] = b.id_;
  return answer;
}

bool Tape::less(Int a, Int b) {
  const bool answer = a.value_ < b.value_;
  if (a.id_ == b.id_) return answer;
  a = recording->representative(a);
  b = recording->representative(b);
  if (a.id_ == b.id_) return answer;
  recording->append(
      {answer ? Code::Less : Code::NotLess, recording->place(a), recording->place(b)});
  return answer;
}

bool Tape::replay(std::span<const int64_t> inputs, std::vector<int64_t>& values) const {
  values.resize(entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i) {
    const auto [code, a, b] = entries_[i];
    switch (code) {
      case Code::Constant: values[i] = static_cast<int64_t>(uint64_t{b} << 32 | a); break;
      case Code::Input: values[i] = inputs[a]; break;
      case Code::Equal:
      case Code::Unequal:
        if ((values[a] == values[b]) != (code == Code::Equal)) return false;
        break;
      case Code::Less:
      case Code::NotLess:
        if ((values[a] < values[b]) != (code == Code::Less)) return false;
        break;
      default: values[i] = arithmetic(code, values[a], values[b]);
    }
  }
  return true;
}

int64_t Int::fixed() const {
  Tape::equal(*this, value_);
  return value_;
}

Int operator+(Int a, Int b) { return Tape::compute(Code::Add, a, b); }
Int operator-(Int a, Int b) { return Tape::compute(Code::Sub, a, b); }
Int operator*(Int a, Int b) { return Tape::compute(Code::Mul, a, b); }
Int operator/(Int a, Int b) { return Tape::compute(Code::Div, a, b); }
Int operator%(Int a, Int b) { return Tape::compute(Code::Mod, a, b); }
Int min(Int a, Int b) { return Tape::compute(Code::Min, a, b); }
Int max(Int a, Int b) { return Tape::compute(Code::Max, a, b); }
bool operator==(Int a, Int b) { return Tape::equal(a, b); }
bool operator<(Int a, Int b) { return Tape::less(a, b); }

}  // namespace tarry::ir
