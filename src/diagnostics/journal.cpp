#include "diagnostics/journal.h"

#include <algorithm>

#include "support/locks.h"

namespace tarry::diagnostics {
namespace {

// Bounds the memory that graphs take if a loop keeps recompiling.
constexpr size_t kMostGraphOps = 1 << 18;

// A forked child does not write to its parent's journals.
std::vector<Journal*>& open_journals = *new std::vector<Journal*>();
[[maybe_unused]] const bool kRegistered = after_fork_in_child([] { open_journals.clear(); });

}  // namespace

Journal::Journal(Level level, size_t most_spans)
    : time{now(), 0}, level_(level), most_spans_(most_spans) {
  const std::lock_guard lock(mutex_of(Rank::Journals));
  open_journals.push_back(this);
  update_level();
}

void Journal::close() {
  const std::lock_guard lock(mutex_of(Rank::Journals));
  if (std::erase(open_journals, this) > 0) time.end = now();
  update_level();
}

void Journal::update_level() {
  Level level = Level::Off;
  for (const Journal* journal : open_journals) level = std::max(level, journal->level_);
  highest_ = level;
}

void Journal::add(const Topic& topic, Interval time, int64_t ops,
                  const std::function<void(Entry&)>& describe) {
  if (!wants(Level::Kernels)) return;
  const std::lock_guard lock(mutex_of(Rank::Journals));
  for (Journal* journal : open_journals) {
    if (journal->level_ == Level::Kernels && topic.activity < Activity::Run) continue;
    std::vector<Entry>& entries = journal->entries;
    const auto [position, is_new] = journal->positions_.try_emplace(topic, entries.size());
    Entry& entry = is_new ? entries.emplace_back(Entry{topic}) : entries[position->second];
    if (is_new && describe) describe(entry);
    if (is_new && (journal->graph_ops_ += entry.graph.size()) > kMostGraphOps) {
      entry.graph = std::vector<Entry::Op>();
    }
    ++entry.count;
    entry.nanoseconds += time.end - time.begin;
    entry.ops += ops;
    if (topic.activity == Activity::Record) continue;
    if (journal->spans.size() == journal->most_spans_) journal->spans.pop_front();
    journal->spans.push_back({position->second, time});
  }
}

}  // namespace tarry::diagnostics
