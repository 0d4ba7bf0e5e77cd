#include "runtime/trace/repeats.h"

#include <algorithm>
#include <unordered_map>

namespace tarry::runtime {
namespace {

// Parts have about this many records, as far as whole rounds allow. The large ones fuse better, and
// the others take what is left. A loop that would not fill a small one is left alone.
constexpr int kLargePart = 256, kSmallPart = 48;
constexpr int kLeastRounds = 3, kMostPeriods = 16;
// Two lengths are often a full batch and the last one. Their programs fuse better if left whole.
constexpr size_t kMostWholeLengths = 2;
constexpr int64_t kMostWords = 1 << 18;

struct Loop {
  int end() const { return begin + period * rounds; }

  int begin, period = 1, rounds = 0;
};

// An optimizer's step and an asynchronous call are never part of a loop.
bool repeats(const Record& a, const Record& b) {
  return a.signature->form == b.signature->form && a.guard < 0 && b.guard < 0 &&
         a.signature->async == Signature::Async::None;
}

// For each record, the next one that starts the same few ops, or else the number of records.
std::vector<int> next_alike(const std::vector<Record>& records) {
  constexpr int kContext = 4;
  const int count = static_cast<int>(records.size());
  std::vector<int> next(count + 1, count);
  std::unordered_map<uint64_t, int> first;
  for (int i = count - kContext; i >= 0; --i) {
    uint64_t hash = 0;
    for (int k = 0; k < kContext; ++k) hash = hash * 31 + records[i + k].signature->form;
    next[i] = std::exchange(first.try_emplace(hash, count).first->second, i);
  }
  return next;
}

std::vector<Loop> find_loops(const std::vector<Record>& records) {
  const int count = static_cast<int>(records.size());
  const std::vector<int> next = next_alike(records);
  std::vector<Loop> loops;
  for (int begin = 0; begin < count;) {
    Loop best{begin};
    for (int again = next[begin], tried = 0; again < count && tried < kMostPeriods;
         again = next[again], ++tried) {
      const int period = again - begin;
      int end = again;
      while (end < count && repeats(records[end - period], records[end])) ++end;
      const Loop loop{begin, period, (end - begin) / period};
      if (loop.rounds >= kLeastRounds && loop.end() > best.end()) best = loop;
    }
    const bool counts = best.end() - begin >= kSmallPart;
    if (counts) loops.push_back(best);
    begin = counts ? best.end() : begin + 1;
  }
  return loops;
}

// The trace's ops, with one round of each loop.
Words outline(const std::vector<Record>& records, const std::vector<Loop>& loops) {
  Words forms;
  auto loop = loops.begin();
  for (int i = 0; i < std::ssize(records); ++i) {
    forms.push_back(static_cast<int64_t>(records[i].signature->form));
    if (loop == loops.end() || i + 1 < loop->begin + loop->period) continue;
    forms.push_back(loop->period);
    i = loop++->end() - 1;
  }
  return forms;
}

}  // namespace

std::vector<int> RepeatHistory::splits_for(const Trace& trace) {
  const std::vector<Loop> loops = find_loops(trace.records);
  if (loops.empty()) return {};
  const Words key = outline(trace.records, loops);
  std::vector<Words>* seen = rounds_.find(key);
  if (seen == nullptr)
    seen = &rounds_.insert(key, std::vector<Words>(loops.size()), std::ssize(key), kMostWords);
  std::vector<int> splits;
  for (size_t i = 0; i < loops.size(); ++i) {
    const Loop& loop = loops[i];
    Words& rounds = (*seen)[i];
    if (rounds.size() <= kMostWholeLengths && std::ranges::count(rounds, loop.rounds) == 0)
      rounds.push_back(loop.rounds);
    if (rounds.size() <= kMostWholeLengths) continue;
    int at = loop.begin;
    splits.push_back(at);
    for (const int records : {kLargePart, kSmallPart, 1}) {
      const int part = std::max(records / loop.period, 1) * loop.period;
      while (at + part <= loop.end()) splits.push_back(at += part);
    }
  }
  splits.erase(std::ranges::unique(splits).begin(), splits.end());
  std::erase_if(splits, [&](int at) { return at == 0 || at == std::ssize(trace.records); });
  return splits;
}

}  // namespace tarry::runtime
