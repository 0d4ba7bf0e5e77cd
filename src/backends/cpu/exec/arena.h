// Places temporaries in one block, so that those whose lives do not overlap share memory.
#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace tarry::cpu {

class ArenaPlanner {
 public:
  // Returns the offset of the smallest gap that fits, or else grows the arena.
  int64_t take(int64_t bytes);
  void give_back(int64_t offset, int64_t bytes);
  int64_t size() const { return size_; }

 private:
  using Gaps = std::map<int64_t, int64_t>;

  void add_gap(int64_t offset, int64_t bytes);
  void remove_gap(Gaps::iterator gap);

  Gaps gaps_;                                        // offset to length
  std::set<std::pair<int64_t, int64_t>> by_length_;  // length and offset
  int64_t size_ = 0;
};

}  // namespace tarry::cpu
