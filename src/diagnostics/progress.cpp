#include "diagnostics/progress.h"

#include <string>

#include "support/stats.h"

namespace tarry::diagnostics {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

int64_t kernels_ready() { return stats().kernels_compiled + stats().kernels_loaded; }

bool replace_line(int descriptor, const std::string& text) {
  const std::string line = "\r\033[K" + text;
  return write(descriptor, line.data(), line.size()) >= 0;
}

}  // namespace

Progress::Progress(size_t ops, int descriptor, std::chrono::milliseconds delay) {
  if (isatty(descriptor) == 0) return;
  const auto show = [=, start = Clock::now(), before = kernels_ready()](std::future<void> over) {
    if (over.wait_for(delay) == std::future_status::ready) return;
    while (replace_line(descriptor, "tarry: compiling " + std::to_string(ops) + " ops: " +
                                        std::to_string(kernels_ready() - before) + " kernels in " +
                                        std::to_string((Clock::now() - start) / 1s) + " s") &&
           over.wait_for(200ms) != std::future_status::ready) {
    }
    replace_line(descriptor, "");
  };
  // If no thread can be started, the task is deferred and never runs.
  display_ = std::async(std::launch::async | std::launch::deferred, show, over_.get_future());
}

}  // namespace tarry::diagnostics
