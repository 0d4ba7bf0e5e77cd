// Works out before a trace runs which failures would keep each of its writes from happening.
//
// A fused program can skip a write, but its later ops have the new value built into them. That is
// harmless if the same failures skip those ops too. Where they do not, as when a running total
// takes its next term, the trace is split, and the rest runs as a program of its own.
#pragma once

#include <map>

#include "runtime/trace/trace.h"

namespace tarry::runtime {

// A condition is a set of records that may fail, and is known by a number.
class Conditions {
 public:
  static constexpr int kNever = 0;

  explicit Conditions(const Trace& trace);

  std::vector<int> records_of(int condition) const;

  std::vector<int> splits;  // the records that must begin a program
  // For each operand of the trace: the condition on which a write to it must leave it as it was.
  std::vector<int> of_operand;

 private:
  using Set = std::vector<uint64_t>;  // a bit for each of `fallible_`

  int number(Set set);
  int of_failure(int record);
  int join(int a, int b);
  bool implies(int a, int b) { return join(a, b) == b; }

  std::vector<int> fallible_;
  std::map<Set, int> numbers_;
  std::vector<const Set*> sets_;
};

}  // namespace tarry::runtime
