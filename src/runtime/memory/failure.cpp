#include "runtime/memory/failure.h"

namespace tarry::runtime {
namespace {

std::atomic<uint64_t> raise_count = 0;

}  // namespace

void Failure::raise() {
  const uint64_t now = ++raise_count;
  for (Failure* failure : {this, launch.get()}) {
    if (failure != nullptr && failure->raised_at_ == 0) failure->raised_at_ = now;
  }
  raised_itself_ = true;
  std::rethrow_exception(error);
}

uint64_t Failure::raised_at() const {
  return raised_at_ == 0 && launch && launch->raised_itself_ ? launch->raised_at_ : raised_at_;
}

uint64_t Failure::raises() { return raise_count.load(std::memory_order_relaxed); }

}  // namespace tarry::runtime
