#include "runtime/cut_policy.h"

#include <algorithm>
#include <utility>

#include "runtime/host.h"
#include "runtime/settings.h"

namespace tarry::runtime {
namespace {

// Bytes that only traces keep alive, dropped by this thread since its last cut.
thread_local int64_t dropped_bytes = 0;

// Under a memory limit, a program must also be left some room to run in.
bool holds_too_much() {
  const int64_t limit = settings().memory_limit.number();
  return dropped_bytes > settings().max_pending_bytes.number() ||
         (limit != 0 && dropped_bytes > 0 &&
          std::cmp_greater(dropped_bytes + device_allocator().usage().in_use, limit));
}

}  // namespace

void CutPolicy::count_dropped(int64_t bytes) { dropped_bytes += bytes; }

// One that the trace has used already is in the cache, as a recurrent layer's is.
void CutPolicy::count_weight(const Trace& trace) {
  const auto fresh =
      std::span(trace.slots).subspan(std::exchange(known_slots_, std::ssize(trace.slots)));
  const int64_t bytes = trace.records.back().signature->weight_bytes;
  const auto may_be_it = [&](const Slot& slot) {
    return !slot.written() && slot.buffer->bytes >= bytes;
  };
  if (bytes == 0 || std::ranges::none_of(fresh, may_be_it) || !host().is_inferring()) return;
  weight_bytes_ += bytes;
  ++products_;
}

// A loop without syncs must be cut at the same place in each round, or no program would be seen
// twice. So after a cut at the limit, the next falls where the latest records are the same again.
bool CutPolicy::is_full(const Trace& trace) {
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
  return count >= limit || (count >= remembered && context_ == anchor_) || holds_too_much();
}

// A small request takes Python about as long to record as the weights take to read, and ends in a
// read. So the layers that have been recorded run meanwhile. Cutting just before a product costs
// inference no fusion, but training would have to keep all that its backward pass needs.
bool CutPolicy::should_launch_before(const Signature& next) const {
  constexpr int64_t kLeastProducts = 4;
  const int64_t enough = settings().early_launch_bytes.number();
  return next.weight_bytes > 0 && enough > 0 && weight_bytes_ >= enough &&
         products_ >= kLeastProducts && host().thread_count() > 1;
}

void CutPolicy::restart() {
  *this = {};
  dropped_bytes = 0;
}

}  // namespace tarry::runtime
