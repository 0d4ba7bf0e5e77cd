#include "diagnostics/journal.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>

#include "support/locks.h"

namespace tarry::runtime {
namespace {

// A loop that compiles for ever must not fill the memory with graphs.
constexpr size_t kMostGraphOps = 1 << 18;

struct Shelf {
  std::mutex& mutex = mutex_of(Rank::Journals);
  std::vector<Journal*> open;
};

Shelf& shelf() {
  static auto* const instance = [] {
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&shelf()); });
    return new Shelf();
  }();
  return *instance;
}

thread_local int64_t enclosed = 0;

}  // namespace

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Journal::Journal(Level level, size_t most_spans)
    : time{now(), 0}, level_(level), most_spans_(most_spans) {
  const std::lock_guard lock(shelf().mutex);
  shelf().open.push_back(this);
  update_level();
}

void Journal::close() {
  const std::lock_guard lock(shelf().mutex);
  if (std::erase(shelf().open, this) > 0) time.end = now();
  update_level();
}

void Journal::update_level() {
  Level level = Level::Off;
  for (const Journal* journal : shelf().open) level = std::max(level, journal->level_);
  highest_ = level;
}

void Journal::note(const Topic& topic, Interval time, int64_t ops,
                   const std::function<void(Entry&)>& describe) {
  const std::lock_guard lock(shelf().mutex);
  for (Journal* journal : shelf().open) {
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

void Timed::exclude(int64_t nanoseconds) { enclosed += nanoseconds; }

void Timed::begin() {
  enclosed_before_ = enclosed;
  begin_ = now();
}

void Timed::end() const {
  const int64_t end = now(), others = enclosed - enclosed_before_;
  enclosed = enclosed_before_ + end - begin_;
  Journal::note({activity_, std::string(text_), site_},
                {begin_, activity_ == Activity::Record ? end - others : end});
}

}  // namespace tarry::runtime
