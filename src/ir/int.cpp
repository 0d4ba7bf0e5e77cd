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
}

Tape::Recording::~Recording() {
  recording->links_ = decltype(links_)();
  recording->constants_ = decltype(constants_)();
  recording->entries_.shrink_to_fit();
  recording = nullptr;
}

uint32_t Tape::append(Entry entry, uint32_t previous) {
  const auto id = static_cast<uint32_t>(entries_.size());
  entries_.push_back(entry);
  links_.push_back({.same_as = id, .previous = previous});
  return id;
}

// An equal entry is among the users of the newer operand. Those are few and recent, whereas a hash
// table of a long tape would miss the cache each time. Overlooking one only makes the tape longer.
uint32_t Tape::find_or_append(Code code, Int a, Int b) {
  constexpr int kLongestSearch = 128;
  const Entry entry{code, place(a), place(b)};
  const uint32_t newer = std::max(a.id_, b.id_);
  uint32_t user = links_[newer].last_user;
  for (int i = 0; i < kLongestSearch && user != 0; ++i, user = links_[user].previous) {
    if (entries_[user] == entry) return user;
  }
  user = append(entry, links_[newer].last_user);
  return links_[newer].last_user = user;
}

Int Tape::input(size_t position, int64_t value) {
  return {value, append({Code::Input, static_cast<uint32_t>(position), 0})};
}

Int Tape::representative(Int x) {
  while (links_[x.id_].same_as != x.id_) {
    uint32_t& next = links_[x.id_].same_as;
    x.id_ = next = links_[next].same_as;
  }
  return x;
}

uint32_t Tape::place(Int x) {
  if (x.id_ != 0) return x.id_;
  const auto bits = static_cast<uint64_t>(x.value_);
  uint32_t& id = constants_[x.value_];
  if (id == 0)
    id = append({Code::Constant, static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)});
  return id;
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
  return {value, recording->find_or_append(code, a, b)};
}

bool Tape::equal(Int a, Int b) {
  const bool answer = a.value_ == b.value_;
  if (a.id_ == b.id_) return answer;
  a = recording->representative(a);
  b = recording->representative(b);
  if (a.id_ == b.id_) return answer;
  if (a.id_ < b.id_) std::swap(a, b);
  recording->find_or_append(answer ? Code::Equal : Code::Unequal, a, b);
  if (answer) recording->links_[a.id_].same_as = b.id_;
  return answer;
}

bool Tape::less(Int a, Int b) {
  const bool answer = a.value_ < b.value_;
  if (a.id_ == b.id_) return answer;
  a = recording->representative(a);
  b = recording->representative(b);
  if (a.id_ == b.id_) return answer;
  recording->find_or_append(answer ? Code::Less : Code::NotLess, a, b);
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
