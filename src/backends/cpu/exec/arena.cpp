#include "backends/cpu/exec/arena.h"

#include <algorithm>

#include "backends/cpu/machine/thread_pool.h"

namespace tarry::cpu {
namespace {

int64_t padded(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), 64); }

}  // namespace

void ArenaPlanner::add_gap(int64_t offset, int64_t bytes) {
  gaps_.emplace(offset, bytes);
  by_length_.emplace(bytes, offset);
}

void ArenaPlanner::remove_gap(Gaps::iterator gap) {
  by_length_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

int64_t ArenaPlanner::take(int64_t bytes) {
  bytes = padded(bytes);
  if (const auto fit = by_length_.lower_bound({bytes, 0}); fit != by_length_.end()) {
    const auto [length, offset] = *fit;
    remove_gap(gaps_.find(offset));
    if (length > bytes) add_gap(offset + bytes, length - bytes);
    return offset;
  }
  int64_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    remove_gap(std::prev(gaps_.end()));
  }
  size_ = offset + bytes;
  return offset;
}

void ArenaPlanner::give_back(int64_t offset, int64_t bytes) {
  int64_t end = offset + padded(bytes);
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    end += after->second;
    remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(offset);
      before != gaps_.begin() && (--before)->first + before->second == offset) {
    offset = before->first;
    remove_gap(before);
  }
  add_gap(offset, end - offset);
}

}  // namespace tarry::cpu
