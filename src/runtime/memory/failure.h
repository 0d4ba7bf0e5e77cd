// An error that a program met, and whether it has been raised to the user yet.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <stdexcept>

namespace tarry::runtime {

// What a failed check throws if eager raises an IndexError.
struct IndexError : std::out_of_range {
  using std::out_of_range::out_of_range;
};

// Each failed op has a Failure, and a parent Failure represents the whole launch. One bad input
// often trips several checks, so a sync raises only the parent, and only if no read raised a child.
class Failure {
 public:
  explicit Failure(std::exception_ptr error, std::shared_ptr<Failure> launch = nullptr)
      : error(std::move(error)), launch(std::move(launch)) {}

  [[noreturn]] void raise();
  // The value that `raises()` had just after it was first raised, or 0 if it has not been.
  uint64_t raised_at() const;
  bool is_raised() const { return raised_at() != 0; }
  // How many raises this process has seen.
  static uint64_t raises();

  const std::exception_ptr error;
  const std::shared_ptr<Failure> launch;  // null if this is the launch's own

 private:
  std::atomic<uint64_t> raised_at_ = 0;
  std::atomic<bool> raised_itself_ = false;  // directly, rather than through one of its children
};

using FailurePtr = std::shared_ptr<Failure>;

// The error state of a buffer.
struct Status {
  enum class Contents : uint8_t {
    Valid,
    Poisoned,   // the op that should have produced its contents has failed
    NoGradient  // it is a gradient that was zeroed, and every backward pass since then has failed
  };

  // With valid contents, this is the failure that blocked a write to them or to data that they were
  // computed from. A read raises it, unless it has already been raised.
  FailurePtr failure;
  Contents contents = Contents::Valid;

  bool is_poisoned() const { return contents == Contents::Poisoned; }
  bool is_clean() const {
    return !failure || (contents == Contents::Valid && failure->is_raised());
  }
  bool raises_when_read() const { return failure && (is_poisoned() || !failure->is_raised()); }
};

}  // namespace tarry::runtime
