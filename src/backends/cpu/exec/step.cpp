#include "backends/cpu/exec/step.h"

#include <algorithm>

namespace tarry::cpu {

void add_record(std::vector<int>& records, int record) {
  const auto place = std::ranges::lower_bound(records, record);
  if (record >= 0 && (place == records.end() || *place != record)) records.insert(place, record);
}

void Step::absorb(const Step& part) {
  reads.insert(reads.end(), part.reads.begin(), part.reads.end());
  writes.insert(writes.end(), part.writes.begin(), part.writes.end());
  updates.insert(updates.end(), part.updates.begin(), part.updates.end());
  for (int record : part.records) add_record(records, record);
}

bool depends(const Step& later, const Step& earlier) {
  const auto meet = [](const std::vector<int>& a, const std::vector<int>& b) {
    return std::ranges::find_first_of(a, b) != a.end();
  };
  return meet(later.reads, earlier.writes) || meet(later.writes, earlier.writes) ||
         meet(later.writes, earlier.reads);
}

std::string to_string(std::span<const int64_t> sizes) {
  std::string text;
  for (int64_t size : sizes) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

}  // namespace tarry::cpu
