// Lists of integers, which serve as sizes, scalars and the keys of caches.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace tarry {

using Words = std::vector<int64_t>;

struct WordsHash {
  size_t operator()(std::span<const int64_t> words) const {
    uint64_t hash = words.size();
    for (int64_t word : words) hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ (hash >> 32);
  }
};

}  // namespace tarry
