#include "runtime/exec/execution.h"

#include <algorithm>

#include "runtime/exec/executor.h"

namespace tarry::runtime {

void Execution::check_cancelled() {
  if (Executor::is_cancelled())
    throw std::runtime_error("tarry: the program was cancelled at exit");
}

void Execution::fail(int op, const ir::CheckInfo& check, int64_t offender, int64_t limit) {
  std::string message = check.message;
  for (int64_t number : {offender, limit}) {
    const size_t gap = message.find("{}");
    if (gap != std::string::npos) message.replace(gap, 2, std::to_string(number));
  }
  propagation.fail({in_launch(op)}, check.error == ir::CheckInfo::Error::Index
                                        ? std::make_exception_ptr(IndexError(message))
                                        : std::make_exception_ptr(std::runtime_error(message)));
}

void Execution::call(int op, const std::function<char*(size_t, bool)>& map) {
  const auto& sites = bound.program->calls;
  const auto site = std::ranges::lower_bound(sites, op, {}, &Program::CallSite::op);
  const auto& [signature, offsets] = arguments.callees[site - sites.begin()];
  // Unlike generated kernels, a fallback kernel may crash on invalid data.
  if (skips(op)) return signature->skip();
  std::vector<char*> buffers(offsets.size());
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i] = map(i, signature->operands[i].written);
  try {
    signature->call(
        {buffers, offsets, arguments.scalars.data() + site->first_scalar, bound.threads});
  } catch (...) {
    propagation.fail({in_launch(op)}, std::current_exception());
  }
}

void Execution::finish_later(std::function<void()> wait) const {
  stream == nullptr || observer != nullptr ? wait() : stream->finish_later(std::move(wait));
}

const Buffer* Execution::wanted() const { return stream != nullptr ? stream->wanted() : nullptr; }

void Execution::deliver(int64_t slot) const {
  if (std::ranges::count(unfinished_slots, slot) == 0) stream->deliver(buffer(slot));
}

}  // namespace tarry::runtime
