#include "torch/distributed/channel.h"

#include <torch/version.h>

#include <map>
#include <thread>

#include "runtime/record/async_calls.h"
#include "support/host.h"
#include "support/stats.h"
#include "torch/device/device.h"
#include "torch/device/host_tensor.h"
#include "torch/device/storage.h"
#include "torch/signature/invocation.h"

namespace tarry::aten {
namespace {

using namespace std::chrono_literals;
using c10d::OpType;

std::atomic<bool> abandoned = false;
std::vector<std::weak_ptr<Channel>> channels;

constexpr auto kForever = std::chrono::milliseconds::max();

bool receives(OpType type) { return type == OpType::RECV || type == OpType::RECVANYSOURCE; }

}  // namespace

// One collective on device tensors, from the time it is recorded until Gloo has finished it.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(std::shared_ptr<Channel> channel, OpType type, const Tensors& tensors, size_t outputs,
           Collective collective)
      : channel_(std::move(channel)),
        type_(type),
        outputs_(outputs),
        collective_(std::move(collective)) {
    for (const at::Tensor& tensor : tensors) {
      models_.push_back(like_on(tensor, borrow(nullptr, 0)));
      buffers_.push_back(runtime::share(buffer_of(tensor.storage())));
    }
    const std::lock_guard lock(channel_->mutex_);
    ++channel_->unfinished_;
    channel_->receiving_ += receives(type_) ? 1 : 0;
  }

  void start(std::span<char* const> memory) {
    for (size_t i = 0; i < models_.size(); ++i) {
      const at::Tensor host = in_memory(i, memory);
      const bool direct = host.is_contiguous() && !host.is_conj() && !host.is_neg();
      hosts_.push_back(direct ? host : host.clone(at::MemoryFormat::Contiguous));
    }
    WorkPtr work;
    try {
      const std::lock_guard lock(channel_->mutex_);
      TORCH_CHECK_WITH(DistBackendError, channel_->failure_.empty(), channel_->failure_);
      TORCH_CHECK(channel_->process_ == getpid(),
                  "tarry: a forked child cannot use its parent's process group");
      Tensors outputs(hosts_.begin(), hosts_.begin() + outputs_),
          inputs(hosts_.begin() + outputs_, hosts_.end());
      work = collective_(*channel_->gloo_, outputs, inputs);
    } catch (const std::exception& error) {
      end(error.what());
      throw;
    }
    // Wait on a separate thread: Gloo's waits cannot be interrupted, and do some of its work.
    std::thread([self = shared_from_this(), work] { self->await_end(*work); }).detach();
    started_ = true;
    ++stats().collectives;
  }

  void wait(std::span<char* const> memory) {
    {
      std::unique_lock lock(channel_->mutex_);
      while (!ended_ && !abandoned) channel_->changed_.wait_for(lock, 50ms);
      TORCH_CHECK_WITH(DistBackendError, ended_, "tarry: a collective was abandoned at exit");
      TORCH_CHECK_WITH(DistBackendError, !failed_, channel_->failure_);
    }
    for (size_t i = 0; i < outputs_; ++i) {
      const at::Tensor host = in_memory(i, memory);
      if (host.storage().data() != hosts_[i].storage().data()) host.copy_(hosts_[i]);
    }
  }

  // Skipping a collective leaves this rank out of step with the others, so it aborts the group.
  void end_unless_started() {
    if (!started_) end("the step that computed its input failed");
  }

  void launch(const char* cause) const {
    if (!started_) with_torch_errors([&] { runtime::launch_async_calls(cause, false); });
  }

  bool ends_within(std::chrono::milliseconds timeout, const char* cause) const {
    launch(cause);
    return channel_->wait_until(timeout, [&] { return ended_ || abandoned; });
  }

  std::exception_ptr error() const {
    const std::lock_guard lock(channel_->mutex_);
    if (!failed_) return nullptr;
    return std::make_exception_ptr(C10_BUILD_ERROR(DistBackendError, channel_->failure_));
  }

  std::atomic<int> source = -1;  // of a receive

 private:
  at::Tensor in_memory(size_t i, std::span<char* const> memory) const {
    return like_on(models_[i], borrow(memory[i], buffers_[i]->bytes));
  }

  void await_end(c10d::Work& work) {
    const PlainDispatch plain;
    try {
      work.wait();
      if (receives(type_)) source = work.sourceRank();
      end(nullptr);
    } catch (const std::exception& error) {
      end(error.what());
    }
  }

  void end(const char* error) {
    const std::lock_guard lock(channel_->mutex_);
    if (std::exchange(ended_, true)) return;
    failed_ = error != nullptr;
    if (failed_ && channel_->failure_.empty()) {
      channel_->failure_ =
          c10::str("tarry: rank ", channel_->gloo_->getRank(), " aborted its process group at ",
                   c10d::opTypeToString(type_), ": ", error);
    }
    --channel_->unfinished_;
    channel_->receiving_ -= receives(type_) ? 1 : 0;
    channel_->changed_.notify_all();
  }

  const std::shared_ptr<Channel> channel_;
  const OpType type_;
  const size_t outputs_;
  const Collective collective_;
  Tensors models_, hosts_;
  std::vector<runtime::BufferRef> buffers_;  // Gloo may outlast the program and the tensors
  std::atomic<bool> started_ = false;
  bool ended_ = false, failed_ = false;
};

namespace {

// The record that starts an exchange, or the one that waits for it.
class Half : public runtime::Signature {
 public:
  Half(std::shared_ptr<Exchange> exchange, Async which, size_t outputs, size_t inputs)
      : exchange_(std::move(exchange)) {
    async = which;
    name = which == Async::Start ? "start of a collective" : "end of a collective";
    for (size_t i = 0; i < outputs + inputs; ++i)
      operands.push_back({ir::DType::Opaque, {}, {}, i < outputs});
    operands.push_back({ir::DType::Opaque, {}, {}, true, false, 1});
    structure = {-static_cast<int64_t>(which), static_cast<int64_t>(outputs),
                 static_cast<int64_t>(inputs)};
    form = WordsHash()(structure);
    // A program depends only on the structure, so collectives with the same one share a binding.
    id = -(structure[1] << 32 | structure[2] << 2 | -structure[0]);
    work = runtime::kEndlessWork;
  }
  ~Half() override { Half::skip(); }

  void skip() const override {
    if (async == Async::Start) exchange_->end_unless_started();
  }

  void lower(std::span<const ir::Place>, std::span<const ir::Int>, int64_t) const override {
    ir::fail("a collective is not lowered");
  }

  void call(const runtime::CallArguments& call) const override {
    const PlainDispatch plain;
    async == Async::Start ? exchange_->start(call.buffers) : exchange_->wait(call.buffers);
  }

 private:
  std::shared_ptr<Exchange> exchange_;
};

// As on a CUDA stream, later uses of the results are ordered after the collective, so `wait` need
// not block. Only a send, a timeout or a query of the collective's state forces a launch.
class RecordedWork : public c10d::Work {
 public:
  RecordedWork(OpType type, Tensors outputs, std::shared_ptr<Exchange> exchange, uint64_t number,
               std::chrono::milliseconds timeout)
      : Work(-1, type),
        outputs_(std::move(outputs)),
        exchange_(std::move(exchange)),
        number_(number),
        timeout_(timeout) {}

  bool wait(std::chrono::milliseconds timeout) override {
    // The receiver may be idle until it has this.
    if (opType_ == OpType::SEND) exchange_->launch("a send");
    if (timeout != kNoTimeout) {
      TORCH_CHECK_WITH(DistBackendError, exchange_->ends_within(timeout, "a wait with a timeout"),
                       "tarry: ", c10d::opTypeToString(opType_), " timed out after ",
                       timeout.count(), " ms");
    }
    if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
    waited_ = true;
    synchronize();
    return true;
  }
  void blockCurrentStream() override {}

  // This must return true after `wait`, so it blocks here if `wait` has been called.
  bool isCompleted() override {
    return exchange_->ends_within(waited_ ? kForever : 0ms, "a poll of a collective");
  }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return exchange_->error(); }

  int sourceRank() const override {
    if (!receives(opType_)) return Work::sourceRank();
    exchange_->ends_within(kForever, "a question for a receive's source");
    if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
    return exchange_->source;
  }

  uint64_t getSequencenumber() const override { return number_; }
#if TORCH_VERSION_MINOR > 11
  std::chrono::milliseconds getTimeout() const override { return timeout_; }
#endif

  Tensors result() override { return outputs_; }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(outputs_);
    return future;
  }

 private:
  Tensors outputs_;
  std::shared_ptr<Exchange> exchange_;
  uint64_t number_;
  std::chrono::milliseconds timeout_;
  std::atomic<bool> waited_ = false;
};

}  // namespace

std::shared_ptr<Channel> Channel::open(c10::intrusive_ptr<c10d::Backend> gloo) {
  auto channel = std::make_shared<Channel>();
  channel->options_ = gloo->getBackendOptions();
  channel->gloo_ = std::move(gloo);
  // A watchdog launches pending collectives, as this rank may block elsewhere while peers wait.
  std::thread([weak = std::weak_ptr(channel)] {
    for (; !weak.expired() && !abandoned; std::this_thread::sleep_for(250ms)) {
      runtime::launch_async_calls_if_idle(1s);
    }
  }).detach();
  const std::lock_guard lock(mutex_of(Rank::Channels));
  std::erase_if(channels, [](const auto& old) { return old.expired(); });
  channels.push_back(channel);
  return channel;
}

void Channel::throw_if_broken() {
  std::unique_lock lock(mutex_);
  if (failure_.empty()) return;
  lock.unlock();
  close();  // so that the other ranks fail too, instead of waiting
  C10_THROW_ERROR(DistBackendError, failure_);
}

bool Channel::is_broken() {
  const std::lock_guard lock(mutex_);
  return !failure_.empty();
}

c10::intrusive_ptr<c10d::Backend> Channel::gloo(const char* cause) {
  with_torch_errors([&] { runtime::launch_async_calls(cause, true); });
  throw_if_broken();
  return gloo_;
}

WorkPtr Channel::run(OpType type, Tensors outputs, Tensors inputs, Collective collective) {
  Tensors tensors = outputs;
  tensors.insert(tensors.end(), inputs.begin(), inputs.end());
  if (std::ranges::none_of(tensors, is_on_device)) {
    WorkPtr work = collective(*gloo("a collective on the CPU"), outputs, inputs);
    ++sequence_number_;
    return work;
  }
  throw_if_broken();
  std::vector<runtime::BufferView> arguments;
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(is_on_device(tensor),
                "Expected all tensors of a collective to be on the same device, but found ",
                device(), " and ", tensor.device());
    check_within_storage(tensor);
    arguments.push_back({&buffer_of(tensor.storage()), 0});
  }
  auto exchange = std::make_shared<Exchange>(shared_from_this(), type, tensors, outputs.size(),
                                             std::move(collective));
  const auto half = [&](Half::Async which) {
    return std::make_shared<Half>(exchange, which, outputs.size(), inputs.size());
  };
  runtime::record_async_call(half(Half::Async::Start), half(Half::Async::End),
                             std::move(arguments));
  return c10::make_intrusive<RecordedWork>(type, std::move(outputs), std::move(exchange),
                                           ++sequence_number_, options_->timeout);
}

bool Channel::wait_until(std::chrono::milliseconds timeout, const std::function<bool()>& done) {
  for (bool reached = false;; host().check_interrupts()) {
    const auto slice = std::min(timeout, 50ms);
    host().unblocked([&] {
      std::unique_lock lock(mutex_);
      reached = changed_.wait_for(lock, slice, done);
    });
    timeout -= slice;
    if (reached || timeout <= 0ms) return reached;
  }
}

void Channel::drain() {
  if (process_ != getpid() || abandoned) return;
  with_torch_errors([] { runtime::launch_async_calls("the end of a process group", true); });
  wait_until(kForever, [&] { return unfinished_ == receiving_; });
}

void Channel::close() {
  c10::intrusive_ptr<c10d::Backend> gloo;  // dropped after the lock, as that may take the GIL
  const std::lock_guard lock(mutex_);
  if (failure_.empty() && unfinished_ == 0)
    failure_ = "tarry: the process group has been destroyed";
  // Gloo's destructor waits for its work and its threads, so a busy group or a parent's is leaked.
  if (unfinished_ == 0 && process_ == getpid()) {
    gloo = std::move(gloo_);
  } else if (gloo_) {
    c10::raw::intrusive_ptr::incref(gloo_.get());
  }
}

void Channel::drain_all() {
  std::unique_lock lock(mutex_of(Rank::Channels));
  const auto all = channels;
  lock.unlock();
  for (const auto& weak : all) {
    if (const auto channel = weak.lock()) channel->drain();
  }
}

void Channel::abandon_all() { abandoned = true; }

}  // namespace tarry::aten
