#include "runtime/exec/failure.h"

namespace tarry::runtime {
namespace {

std::atomic<uint64_t> raise_count = 0;

}  // namespace

std::exception_ptr error_of(const ir::CheckInfo& check, int64_t offender, int64_t bound) {
  std::string message = check.message;
  for (int64_t number : {offender, bound}) {
    const size_t gap = message.find("{}");
    if (gap != std::string::npos) message.replace(gap, 2, std::to_string(number));
  }
  return check.error == ir::CheckInfo::Error::Index
             ? std::make_exception_ptr(IndexError(message))
             : std::make_exception_ptr(std::runtime_error(message));
}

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
