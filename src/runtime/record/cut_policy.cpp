#include "runtime/record/cut_policy.h"

#include <algorithm>
#include <utility>

#include "support/host.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

// Bytes that only traces keep alive, dropped by this thread since its last cut.
thread_local int64_t dropped_bytes = 0;

// Under a memory limit, a program must also be left some room to run in.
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

// A loop without syncs must be cut at the same place in each round, or no program would be seen
// twice. So after a cut at the limit, the next falls where the latest records are the same again.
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

// Two kinds of work take Python about as long to record as they take to run, and so had better run
// meanwhile: a small request that goes through many layers, and a long loop of small ops around one
// weight. Other training stays whole, as a cut would cost it fusion and memory.
bool CutPolicy::should_launch_before(const Signature& next, const Trace& trace) const {
  constexpr int64_t kLeastLayers = 4, kLeastOps = 64, kLeastWork = 1 << 20, kSmallOp = 1 << 16;
  const int64_t enough = settings().early_launch_bytes.number(), ops = std::ssize(trace.records);
  // Cuts fall before products, where they cost no fusion. But an output layer, which is far
  // larger than the others and has a small result, is followed by none.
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
