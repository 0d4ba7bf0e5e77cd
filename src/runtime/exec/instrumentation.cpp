#include "runtime/exec/instrumentation.h"

namespace tarry::runtime {
namespace {

constinit Listener nobody;
constinit Listener* current = &nobody;

// The nanoseconds that this thread has spent in timed activities, and in finding lines.
thread_local int64_t enclosed = 0;

}  // namespace

Listener& listener() { return *current; }
void set_listener(Listener& listener) { current = &listener; }

void ApiScope::begin() {
  if (outermost_ != nullptr) return;
  const int64_t start = now();
  site_ = host().caller();
  enclosed += now() - start;
  outermost_ = this;
  is_outermost_ = true;
}

void Timed::begin() {
  enclosed_before_ = enclosed;
  begin_ = now();
}

void Timed::end() const {
  const int64_t end = now(), others = enclosed - enclosed_before_;
  enclosed = enclosed_before_ + end - begin_;
  listener().on_time(activity_, cause_, site_,
                     {begin_, activity_ == Activity::Record ? end - others : end});
}

}  // namespace tarry::runtime
