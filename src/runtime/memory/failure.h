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

// Each op that fails has a Failure, and one more stands for all those of its launch. One bad input
// often trips several checks, so a sync raises only the latter, and only if no read raised a part.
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
  std::atomic<bool> raised_itself_ = false;  // and not by way of one of its parts
};

using FailurePtr = std::shared_ptr<Failure>;

// What failures have done to a buffer.
struct Status {
  enum class Contents : uint8_t {
    Valid,
    Poisoned,   // the op that was to give it contents has failed
    NoGradient  // it is a gradient that was zeroed, and every backward pass since then has failed
  };

  // If the contents are valid, it kept a write to them or to one of their sources from happening.
  // A read then raises it, unless it has been raised before.
  FailurePtr failure;
  Contents contents = Contents::Valid;

  bool is_poisoned() const { return contents == Contents::Poisoned; }
  bool is_clean() const {
    return !failure || (contents == Contents::Valid && failure->is_raised());
  }
  bool raises_when_read() const { return failure && (is_poisoned() || !failure->is_raised()); }
};

}  // namespace tarry::runtime
