// Writes LLVM assembly. Text keeps LLVM's headers out of the emitter, and doubles as a cache key.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace tarry::cpu {

class Writer;

// A scalar or a vector. Half types are held as floats that have been rounded to them.
struct Reg {
  Writer* writer = nullptr;
  std::string name;
  ir::DType dtype = ir::DType::I64;
  int lanes = 1;

  explicit operator bool() const { return writer != nullptr; }
  std::string type() const;
  std::string typed() const { return type() + " " + name; }
  // A constant of the same type.
  Reg like(double value) const;
};

std::string vector_of(const std::string& element, int lanes);
std::string register_type(ir::DType dtype, int lanes);

class Writer {
 public:
  void line(const std::string& text) { body_ += "  " + text + "\n"; }
  std::string fresh_name() { return "%v" + std::to_string(names_++); }
  std::string assign(const std::string& expression);
  Reg assign(ir::DType dtype, int lanes, const std::string& expression);
  // Declares the function too. Arguments are pairs of a type and a name.
  std::string call(const std::string& result, const std::string& function,
                   const std::vector<std::pair<std::string, std::string>>& arguments);
  Reg call(const std::string& function, const std::vector<Reg>& arguments);
  Reg intrinsic(const std::string& name, const std::vector<Reg>& arguments);

  Reg real(double value, ir::DType dtype, int lanes = 1);
  Reg integer(int64_t value, ir::DType dtype = ir::DType::I64, int lanes = 1);
  // 0, 1, 2, ...
  Reg lane_numbers(int lanes, ir::DType dtype = ir::DType::I64);

  void start_block(const std::string& label);
  const std::string& block() const { return block_; }
  // Marks a place for a line that is not known yet, such as a phi.
  size_t position() const { return body_.size(); }
  void insert(size_t position, const std::string& text) {
    body_.insert(position, "  " + text + "\n");
  }

  // How many lines `write` would add, if they neither branch nor call a library. It adds none.
  std::optional<int64_t> count_straight_lines(const std::function<void()>& write);
  // Writes `count` independent pieces of straight code, of equal length, a line of each in turn.
  void interleave(int count, const std::function<void(int)>& write);

  std::string finish(const std::string& header) const;

 private:
  std::string body_, block_ = "%entry";
  std::set<std::string> declarations_;
  int names_ = 0, jumps_ = 0;
};

Reg instruction(const std::string& opcode, const Reg& a, const Reg& b);
Reg conversion(const std::string& opcode, const Reg& x, ir::DType dtype);
Reg compare(const std::string& predicate, const Reg& a, const Reg& b);
Reg select(const Reg& condition, const Reg& a, const Reg& b);
Reg splat(const Reg& scalar, int lanes);
// Whether every lane of a vector of truth values is true.
Reg all_of(const Reg& conditions);
// Unlike `select`, this runs only one of the two.
Reg branch(const Reg& condition, const std::function<Reg()>& then,
           const std::function<Reg()>& otherwise);
// for (i = begin; i < end; i += step), carrying `values` through. Returns them as they end up.
std::vector<Reg> loop(const Reg& begin, const Reg& end, const Reg& step, std::vector<Reg> values,
                      const std::function<void(const Reg&, std::span<Reg>)>& body);
// Adds bytes to a pointer. A vector of them gives a vector of pointers.
std::string offset(const std::string& pointer, const Reg& bytes);
Reg lane(const Reg& vector, const Reg& index);
// Lane i is lane `source(i)` of `a` followed by `b`.
Reg shuffle(const Reg& a, const Reg& b, int count, const std::function<int(int)>& source);
// `count` lanes from `first` on, of `a` followed by `b`.
Reg lanes_of(const Reg& a, const Reg& b, int first, int count);

Reg operator+(const Reg& a, const Reg& b);
Reg operator-(const Reg& a, const Reg& b);
Reg operator*(const Reg& a, const Reg& b);

}  // namespace tarry::cpu
