// Hooks through which the runtime reports its activity, without depending on the diagnostics.
#pragma once

#include <functional>

#include "runtime/exec/program.h"
#include "support/stats.h"

namespace tarry::runtime {

enum class Activity : uint8_t { Record, Cut, Wait, Call, Compile, Bind, Run, Kernel };

// Why a trace is cut, or a thread has to wait.
struct Cause {
  // The kinds that a user can do something about.
  enum class Kind : uint8_t {
    Other,
    HostRead,
    OpNeedsValues,  // an op has to run at once
    PendingLimit
  };

  // NOLINTNEXTLINE(google-explicit-constructor)
  Cause(const char* text = "", Kind kind = Kind::Other, const char* detail = "")
      : text(text), kind(kind), detail(detail) {}

  const char* text;  // it completes "cut by ...", or names an op
  Kind kind;
  const char* detail;  // for an op that runs at once, why its lowering declined
};

// Observes one run of a program, on the thread that runs it.
class RunObserver {
 public:
  struct Step {
    int index;
    Interval time;
    std::span<const int> ops;  // the ops that it helps to compute
    bool is_call;
    std::function<std::string()> describe;
  };

  virtual ~RunObserver() = default;
  virtual void on_step(const Step& step) = 0;
  // Whatever it throws fails all of the program's ops.
  virtual void on_finish(bool skipped_ops) = 0;
};

// Any thread may call a listener. A method must not take the GIL unless it says otherwise.
class Listener {
 public:
  virtual ~Listener() = default;

  // On the user's thread, with no lock held. Returns whether it wants the caller's line.
  virtual bool on_api_call(bool /*records_op*/) { return false; }
  virtual void on_cut(const Trace&, Cause) {}
  // Called when a compile starts. The returned object is destroyed when it ends.
  virtual std::shared_ptr<void> on_compile(size_t /*ops*/) { return nullptr; }
  virtual void on_compiled(const Trace&, const std::shared_ptr<const Program>&, Interval) {}
  // A back end has compiled a program again as it ran it, for new sizes.
  virtual void on_specialised(const Trace&) {}
  virtual std::unique_ptr<RunObserver> on_run(const Trace&, const Program&, Device&) {
    return nullptr;
  }
  virtual bool wants_times() const { return false; }
  virtual void on_time(Activity, Cause, const Site*, Interval) {}
};

Listener& listener();
// Only before the first op is recorded.
void set_listener(Listener& listener);

// One call from the user's program into the runtime. It must begin before the runtime's lock is
// taken, as it may ask the host for the caller's line.
class ApiScope {
 public:
  explicit ApiScope(Cause cause, bool records_op = false) : cause_(cause) {
    if (listener().on_api_call(records_op)) begin();
  }
  ~ApiScope() {
    if (is_outermost_) outermost_ = nullptr;
  }
  ApiScope(const ApiScope&) = delete;
  ApiScope& operator=(const ApiScope&) = delete;

  // The site and cause of this thread's outermost scope, tracked only if the listener asks for it.
  static const Site* site() { return outermost_ != nullptr ? outermost_->site_ : nullptr; }
  static Cause cause() { return outermost_ != nullptr ? outermost_->cause_ : "the engine"; }

 private:
  void begin();

  static inline thread_local const ApiScope* outermost_ = nullptr;
  Cause cause_;
  const Site* site_ = nullptr;
  bool is_outermost_ = false;
};

// Reports its lifetime to the listener. The time of a `Record` excludes nested activities.
class Timed {
 public:
  explicit Timed(Activity activity, Cause cause = {}, const Site* site = nullptr)
      : activity_(activity), cause_(cause), site_(site) {
    if (listener().wants_times()) begin();
  }
  ~Timed() {
    if (begin_ != 0) end();
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

 private:
  void begin();
  void end() const;

  Activity activity_;
  Cause cause_;
  const Site* site_;
  int64_t begin_ = 0, enclosed_before_ = 0;
};

}  // namespace tarry::runtime
