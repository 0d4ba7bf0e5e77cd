// Shows the progress of a long compile on a terminal, and erases the line when it is over.
#pragma once

#include <unistd.h>

#include <chrono>
#include <future>

namespace tarry::diagnostics {

class Progress {
 public:
  explicit Progress(size_t ops, int descriptor = STDERR_FILENO,
                    std::chrono::milliseconds delay = std::chrono::seconds(2));
  ~Progress() { over_.set_value(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

 private:
  std::promise<void> over_;
  std::future<void> display_;  // its destructor waits for the line to be erased
};

}  // namespace tarry::diagnostics
