#include "runtime/record/cut_policy.h"

#include <algorithm>
#include <utility>

#include "support/host.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

// The costs that an early launch is weighed by. They are rough ratios, which differ little by CPU.
// Recording this many calls takes about twice as long as a launch takes of the recorder's time.
constexpr int64_t kCallsPerLaunch = 8;
// The device does this much of `Signature::work` while Python and autograd record one call.
constexpr int64_t kWorkPerCall = 1 << 16;
// A result that misses its fusion is stored and loaded again. That may add a 64th to the traffic.
constexpr int64_t kWeightBytesPerStoredByte = 64;

// The bytes of tensors that this thread has freed since its last cut, but that traces keep alive.
thread_local int64_t dropped_bytes = 0;

// Under a memory limit, also cut early enough to leave the program room to run.
bool holds_too_much(Allocator& allocator) {
  const int64_t limit = settings().memory_limit.number();
  return dropped_bytes > settings().max_pending_bytes.number() ||
         (limit != 0 && dropped_bytes > 0 &&
          std::cmp_greater(dropped_bytes + allocator.usage().in_use, limit));
}

// How many of the latest records the rolling hash covers.
int64_t context_length() { return settings().max_pending_ops.number() / 4 + 1; }

}  // namespace

void CutPolicy::count_dropped(int64_t bytes) { dropped_bytes += bytes; }

void CutPolicy::count_record(const Trace& trace) {
  constexpr uint64_t kBase = 0x9e3779b97f4a7c15;
  const std::vector<Record>& records = trace.records;
  const Signature& signature = *records.back().signature;
  context_ = context_ * kBase + signature.form;
  if (const int64_t oldest = std::ssize(records) - 1 - context_length(); oldest >= 0) {
    context_ -= context_weight_ * records[oldest].signature->form;
  } else {
    context_weight_ *= kBase;
  }
  const bool has_result = !signature.operands.empty() && !signature.operands.back().read;
  const int64_t result = has_result ? signature.operands.back().bytes : 0;
  result_bytes_ = signature.weight_bytes == 0 ? std::max(result_bytes_, result) : result;
  if (signature.weight_bytes == 0) return;
  weight_bytes_ += signature.weight_bytes;
  has_gradients_ = has_gradients_ || !host().is_inferring();
}

// A graph's guards and arguments take longer than a launch, however few its ops.
void CutPolicy::count_call(bool is_graph) { calls_ += is_graph ? kCallsPerLaunch : 1; }

// A loop without syncs must be cut at the same place in each iteration to hit the program cache. So
// after a cut at the limit, the next cut falls where the same sequence of records recurs.
bool CutPolicy::is_full(const Trace& trace, Allocator& allocator) const {
  const int64_t count = std::ssize(trace.records);
  return count >= settings().max_pending_ops.number() ||
         (count >= context_length() && context_ == anchor_) || holds_too_much(allocator);
}

// An early launch gains the time in which the device and the recorder overlap: the shorter of the
// trace's running time and its recording time. The first is estimated by the bytes of weights, and
// the second by the calls. Neither depends on the batch, so a new batch is cut at the same places
// and compiles nothing. The gain must outweigh three costs:
//  - The launch itself. For the device, that is the setting `early_launch_bytes`.
//  - Lost fusion. Before a matmul of a stored weight there is none. Elsewhere, a kernel more has to
//    run, and a recent result has to be stored.
//  - With gradients, all saved values have to be stored, and weights' gradients are summed in
//    parts. That grows with the work, so it pays only if recording takes longer than running. This
//    does depend on the batch, so it is decided once in a step, which then has only two forms.
bool CutPolicy::should_launch_early(const Trace& trace, bool splits_fusion) {
  const int64_t launch = settings().early_launch_bytes.number();
  const int64_t fusion = splits_fusion ? launch + kWeightBytesPerStoredByte * result_bytes_ : 0;
  if (launch == 0 || weight_bytes_ < launch + fusion || calls_ < kCallsPerLaunch) return false;
  if (has_gradients_ && training_ == Training::Undecided)
    training_ = trace.work <= calls_ * kWorkPerCall ? Training::Split : Training::Whole;
  return (!has_gradients_ || training_ == Training::Split) && host().thread_count() > 1;
}

void CutPolicy::restart(bool early) {
  const Training training = early ? training_ : Training::Undecided;
  *this = {};
  training_ = training;
  dropped_bytes = 0;
}

}  // namespace tarry::runtime
