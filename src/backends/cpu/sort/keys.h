// Elements are sorted by unsigned keys that have the wanted order.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace tarry::cpu {

// A task with fewer elements than this costs more to start than it saves.
constexpr int64_t kLeastSortTask = 4096;
constexpr int64_t kSortWork = 36;  // for each item, as `Step::work` counts

template <typename Key>
struct SortItem {
  bool operator<(const SortItem& other) const { return key < other.key; }

  Key key, index;
};

// Both zeros get the same key, and every NaN gets the greatest. Low bits that are zero in all
// elements, as in half types, are zero in the keys too, so the radix sort skips them.
template <typename Key, typename Wide>
Key key_of(Wide x) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_integral_v<Wide>) {
    return static_cast<Key>(x) + kSign;
  } else {
    using Float = std::conditional_t<sizeof(Key) == 4, float, double>;
    const auto bits = std::bit_cast<Key>(static_cast<Float>(x));
    // Signs are as good as random, so they must not be branched on.
    const Key negative = 0 - bits / kSign, magnitude = bits & ~kSign;
    return std::isnan(x) ? ~Key{0} : kSign + ((magnitude ^ negative) - negative);
  }
}

}  // namespace tarry::cpu
