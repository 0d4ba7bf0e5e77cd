#include "runtime/record/cut_policy.h"

#include <algorithm>
#include <utility>

#include "support/host.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

// The bytes of tensors that this thread has freed since its last cut, but that traces keep alive.
thread_local int64_t dropped_bytes = 0;

// Under a memory limit, also cut early enough to leave the program room to run.
bool holds_too_much(Allocator& allocator) {
  const int64_t limit = settings().memory_limit.number();
  return dropped_bytes > settings().max_pending_bytes.number() ||
         (limit != 0 && dropped_bytes > 0 &&
          std::cmp_greater(dropped_bytes + allocator.usage().in_use, limit));
}

}  // namespace

void CutPolicy::count_dropped(int64_t bytes) { dropped_bytes += bytes; }

void CutPolicy::count_weight(const Trace& trace) {
  constexpr size_t kMostWeights = 16;
  constexpr int kLeastRounds = 8;
  const Signature& signature = *trace.records.back().signature;
  if (signature.weight < 0) return;
  const Operand weight = trace.operands_of(trace.records.back())[signature.weight];
  if (trace.slots[weight.slot].written()) return;
  const auto known = std::ranges::find(weights_, weight, &std::pair<Operand, int>::first);
  if (known != weights_.end()) {
    recurs_ = ++known->second >= kLeastRounds || recurs_;
    return;
  }
  if (weights_.size() == kMostWeights) weights_.erase(weights_.begin());
  weights_.emplace_back(weight, 1);
  if (!host().is_inferring()) return;
  const int64_t bytes = signature.weight_bytes,
                result = trace.slots[trace.operands.back().slot].buffer->bytes;
  outsized_ = launched_early_ && bytes >= 4 * last_bytes_ && bytes >= 64 * result;
  weight_bytes_ += last_bytes_ = bytes;
  ++layers_;
}

// A loop without syncs must be cut at the same place in each iteration to hit the program cache. So
// after a cut at the limit, the next cut falls where the same sequence of records recurs.
bool CutPolicy::is_full(const Trace& trace, Allocator& allocator) {
  constexpr uint64_t kBase = 0x9e3779b97f4a7c15;
  count_weight(trace);
  const std::vector<Record>& records = trace.records;
  const int64_t count = std::ssize(records), limit = settings().max_pending_ops.number();
  const int64_t remembered = limit / 4 + 1;
  context_ = context_ * kBase + records.back().signature->form;
  if (count > remembered) {
    context_ -= context_weight_ * records[count - 1 - remembered].signature->form;
  } else {
    context_weight_ *= kBase;
  }
  return count >= limit || (count >= remembered && context_ == anchor_) ||
         holds_too_much(allocator);
}

// Two workloads take about as long to record as to run, so overlapping the two pays off: inference
// on a small batch through many layers, and a recurrence of small ops around one weight. Other
// training is not cut, because that would cost fusion and memory.
bool CutPolicy::should_launch_before(const Signature& next, const Trace& trace) const {
  constexpr int64_t kLeastLayers = 4, kLeastOps = 64, kLeastWork = 1 << 20, kSmallOp = 1 << 16;
  const int64_t enough = settings().early_launch_bytes.number(), ops = std::ssize(trace.records);
  // Cut before a matmul, where no fusion is lost. The exception is an output layer, which has a far
  // larger weight than the others and a small result, because no matmul follows it.
  if (enough == 0 || (next.weight < 0 && !outsized_)) return false;
  const bool layers = weight_bytes_ >= enough && (layers_ >= kLeastLayers || outsized_);
  const bool loop =
      recurs_ && ops >= kLeastOps && trace.work >= kLeastWork && trace.work <= ops * kSmallOp;
  return (layers || loop) && host().thread_count() > 1;
}

void CutPolicy::restart(bool early) {
  const int64_t last_bytes = last_bytes_;
  *this = {};
  last_bytes_ = last_bytes;
  launched_early_ = early;
  dropped_bytes = 0;
}

}  // namespace tarry::runtime
