// Calls that go on in the background, as collectives do. One record starts such a call, and another
// waits for its end. The second is held back until something needs the call's buffers, so all the
// work in between overlaps it, and no program ever waits for more than eager would.
#pragma once

#include <algorithm>

#include "runtime/trace/trace.h"

namespace tarry::runtime {

// A buffer that an op uses, and the element at which the op's window starts.
struct Argument {
  Buffer* buffer;
  int64_t offset;
};

struct OpenCall {
  std::shared_ptr<const Signature> end;
  std::vector<BufferRef> buffers;
  std::vector<Argument> arguments;  // those buffers, and then the one that orders all calls
};

class OpenCalls {
 public:
  bool empty() const { return calls_.empty(); }

  void add(OpenCall call) {
    // Nobody can ask for the results of a call whose tensors are all gone.
    std::erase_if(calls_, [](const auto& old) {
      return std::ranges::none_of(old->buffers,
                                  [](const auto& buffer) { return buffer->held.load(); });
    });
    calls_.push_back(std::make_shared<OpenCall>(std::move(call)));
  }

  // A call that must end before the buffer is touched in this way.
  std::shared_ptr<const OpenCall> blocking(const Buffer& buffer, bool writes) const {
    for (const auto& call : calls_) {
      for (size_t i = 0; i < call->buffers.size(); ++i) {
        if (call->buffers[i].get() == &buffer && (writes || call->end->operands[i].written))
          return call;
      }
    }
    return nullptr;
  }

  void remove(const std::shared_ptr<const OpenCall>& call) { std::erase(calls_, call); }

 private:
  std::vector<std::shared_ptr<const OpenCall>> calls_;
};

}  // namespace tarry::runtime
