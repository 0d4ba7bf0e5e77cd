#include "backends/cpu/exec/batch_step.h"

#include <algorithm>

namespace tarry::cpu {
namespace {

constexpr size_t kMostMembers = 512;

// Whether the later step writes past the earlier one in the same buffer, as in a concatenation.
bool follows(const LoopStep& later, const LoopStep& earlier) {
  return later.only_store && earlier.only_store &&
         later.only_store->storage == earlier.only_store->storage &&
         later.only_store->dtype == earlier.only_store->dtype &&
         later.only_store->window.offset >= ir::end_of(earlier.only_store->window);
}

// Moves the last `count` numbers to their places among the others, which are sorted.
void sort_last(std::vector<int>& numbers, size_t count) {
  for (auto next = numbers.end() - static_cast<int64_t>(count); next != numbers.end(); ++next)
    std::rotate(std::upper_bound(numbers.begin(), next, *next), next, next + 1);
}

}  // namespace

bool BatchStep::precedes(const Step& step) const {
  const auto meet = [](const std::vector<int>& few, const std::vector<int>& sorted) {
    return std::ranges::any_of(few, [&](int x) { return std::ranges::binary_search(sorted, x); });
  };
  return meet(step.reads, writes) || meet(step.writes, writes) || meet(step.writes, reads);
}

bool BatchStep::accepts(const LoopStep& step) const {
  return members_.size() < kMostMembers && step.kernel() == members_[0]->kernel() &&
         (!precedes(step) || (in_sequence_ && follows(step, *members_.back())));
}

void BatchStep::add(std::unique_ptr<LoopStep> step) {
  in_sequence_ = members_.empty() || (in_sequence_ && follows(*step, *members_.back()));
  absorb(*step);
  sort_last(reads, step->reads.size());
  sort_last(writes, step->writes.size());
  members_.push_back(std::move(step));
}

int64_t BatchStep::work(const int64_t* numbers) const {
  int64_t total = 0;
  for (const auto& member : members_) total += member->work(numbers);
  return total;
}

// Members with less work are each one task. The others are divided, one after another.
int64_t BatchStep::least_divided(const int64_t* numbers, int threads) const {
  return std::max(kParallelWork, work(numbers) / threads / 8);
}

int64_t BatchStep::task_scratch_bytes(const int64_t* numbers, int64_t limit) const {
  int64_t bytes = 0;
  for (const auto& member : members_) {
    if (member->work(numbers) < limit) bytes = std::max(bytes, member->scratch_bytes(numbers, 1));
  }
  return bytes;
}

int64_t BatchStep::scratch_bytes(const int64_t* numbers, int threads) const {
  int64_t bytes = members_.size() > 1
                      ? threads * task_scratch_bytes(numbers, least_divided(numbers, threads))
                      : 0;
  for (const auto& member : members_)
    bytes = std::max(bytes, member->scratch_bytes(numbers, threads));
  return bytes;
}

void BatchStep::run(const Context& context) const {
  if (members_.size() == 1) return members_[0]->run(context);
  const int64_t limit = least_divided(context.numbers, context.threads);
  int64_t small_work = 0;
  for (const auto& member : members_) {
    if (const int64_t own = member->work(context.numbers); own < limit) {
      small_work += own;
    } else {
      member->run(context);
    }
  }
  if (small_work == 0) return;
  const int64_t scratch = task_scratch_bytes(context.numbers, limit);
  parallel_for(std::ssize(members_), threads_for(small_work, kParallelWork, context.threads),
               [&](int64_t i, int thread) {
                 if (members_[i]->work(context.numbers) >= limit) return;
                 members_[i]->run({context.numbers, context.storages,
                                   context.scratch + thread * scratch, 1, context.execution});
               });
}

std::vector<const Step*> BatchStep::parts() const {
  std::vector<const Step*> parts(members_.size());
  std::ranges::transform(members_, parts.begin(), &std::unique_ptr<LoopStep>::get);
  return parts;
}

std::string BatchStep::describe(const int64_t* numbers) const {
  const std::string first = members_[0]->describe(numbers);
  return members_.size() == 1 ? first
                              : "batch of " + std::to_string(members_.size()) + " like " + first;
}

}  // namespace tarry::cpu
