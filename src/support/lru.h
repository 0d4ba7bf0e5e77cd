// A map that forgets its least recently used entries once their costs pass a budget.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <unordered_map>

namespace tarry {

template <typename Key, typename Value, typename Hash = std::hash<Key>>
class Lru {
 public:
  Value* find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    order_.splice(order_.begin(), order_, found->second.position);
    return &found->second.value;
  }

  // Replaces any entry with that key. The newest entry stays, whatever it costs.
  Value& insert(const Key& key, Value value, int64_t cost, int64_t budget) {
    if (const auto old = entries_.find(key); old != entries_.end()) erase(old);
    while (!order_.empty() && total_ + cost > budget) erase(entries_.find(*order_.back()));
    const auto entry = entries_.emplace(key, Entry{std::move(value), cost, {}}).first;
    entry->second.position = order_.insert(order_.begin(), &entry->first);
    total_ += cost;
    return entry->second.value;
  }

  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (const auto& [key, entry] : entries_) visit(entry.value);
  }

  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    Value value;
    int64_t cost;
    typename std::list<const Key*>::iterator position;
  };
  using Map = std::unordered_map<Key, Entry, Hash>;

  void erase(typename Map::iterator entry) {
    total_ -= entry->second.cost;
    order_.erase(entry->second.position);
    entries_.erase(entry);
  }

  Map entries_;
  std::list<const Key*> order_;
  int64_t total_ = 0;
};

}  // namespace tarry
