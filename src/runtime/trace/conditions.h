// Determines at compile time which failures would skip each write of a trace.
//
// A fused program can skip a store, but its later ops still use the new value. That is harmless if
// the same failures skip those ops too. Where they do not, as when the next term is added to a
// running total, the trace is split, and the rest runs as a separate program.
#pragma once

#include <map>

#include "runtime/trace/dependences.h"

namespace tarry::runtime {

// A condition is a numbered set of records that may fail. It holds if any of them does.
class Conditions {
 public:
  static constexpr int kNever = 0;

  explicit Conditions(const Dependences& dependences);

  std::vector<int> records_of(int condition) const;
  // The condition on which the op must leave the buffer of that operand as it was.
  int of_write(int op, size_t operand) const {
    return of_effect_[dependences_.ops[op].first_effect + operand];
  }

  std::vector<int> splits;  // the records that must begin a program

 private:
  using Set = std::vector<uint64_t>;  // a bit for each of `fallible_`

  int number(Set set);
  int of_failure(int record);
  int join(int a, int b);
  bool implies(int a, int b) { return join(a, b) == b; }

  const Dependences& dependences_;
  std::vector<int> of_effect_, fallible_;
  std::map<Set, int> numbers_;
  std::vector<const Set*> sets_;
};

}  // namespace tarry::runtime
