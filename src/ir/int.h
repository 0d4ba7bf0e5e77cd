// Integers that remember how they were computed, so that one compilation serves many sizes.
//
// The compiler works on the sizes of the trace in front of it, as if they were constants. But each
// sum or product of them is written on a tape, and each comparison leaves a guard there. Replaying
// the tape on other sizes either yields every extent, stride and offset for them, or stops at a
// guard, where the compiler would have decided otherwise.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace tarry::ir {

class Int {
 public:
  Int(int64_t constant = 0) : value_(constant) {}  // NOLINT(google-explicit-constructor)

  // Returns the value, and adds a guard that it stays the same.
  int64_t fixed() const;
  // Returns the value without a guard. Use it to print, or for a choice that is right for any
  // value.
  int64_t hint() const { return value_; }
  // Returns the value for other sizes, given what `Tape::replay` computed for them.
  int64_t in(std::span<const int64_t> replayed) const { return id_ != 0 ? replayed[id_] : value_; }

  friend Int operator+(Int a, Int b);
  friend Int operator-(Int a, Int b);
  friend Int operator*(Int a, Int b);
  friend Int operator/(Int a, Int b);
  friend Int operator%(Int a, Int b);
  friend Int min(Int a, Int b);  // these two leave no guard
  friend Int max(Int a, Int b);
  friend bool operator==(Int a, Int b);
  friend bool operator<(Int a, Int b);
  friend bool operator>(Int a, Int b) { return b < a; }
  friend bool operator<=(Int a, Int b) { return !(b < a); }
  friend bool operator>=(Int a, Int b) { return !(a < b); }
  Int& operator+=(Int other) { return *this = *this + other; }
  Int& operator*=(Int other) { return *this = *this * other; }

 private:
  friend class Tape;
  Int(int64_t value, uint32_t id) : value_(value), id_(id) {}

  int64_t value_;
  uint32_t id_ = 0;  // its place on the tape; 0 for a constant
};

class Tape {
 public:
  enum class Code : uint8_t {
    Constant,
    Input,
    Add,
    Sub,
    Mul,
    Div,
    Mod,
    Min,
    Max,
    Equal,
    Unequal,
    Less,
    NotLess
  };

  // While one of these lives, this thread's arithmetic on `Int`s goes on `tape`.
  class Recording {
   public:
    explicit Recording(Tape& tape);
    ~Recording();
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
  };

  // Declares the input at `position` among those that `replay` will be given.
  Int input(size_t position, int64_t value);
  // Returns false if a guard fails.
  bool replay(std::span<const int64_t> inputs, std::vector<int64_t>& values) const;
  size_t size() const { return entries_.size(); }

  static Int compute(Code code, Int a, Int b);
  static bool equal(Int a, Int b);
  static bool less(Int a, Int b);

 private:
  struct Entry {
    Code code;
    uint32_t a, b;
    bool operator==(const Entry&) const = default;
  };

  // What is known of an entry while recording.
  struct Links {
    uint32_t same_as;        // an earlier entry that a guard has shown to be equal, or itself
    uint32_t last_user = 0;  // the latest entry of which this is the newer operand
    uint32_t previous = 0;   // the user of that operand before this one
  };

  Int representative(Int x);
  uint32_t place(Int x);
  uint32_t append(Entry entry, uint32_t previous = 0);
  uint32_t find_or_append(Code code, Int a, Int b);

  std::vector<Entry> entries_ = {{Code::Constant, 0, 0}};
  // These exist only while recording.
  std::vector<Links> links_ = {{0}};
  std::unordered_map<int64_t, uint32_t> constants_;
};

}  // namespace tarry::ir
