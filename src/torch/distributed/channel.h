// Wraps one Gloo group, and records its collectives as asynchronous calls.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace tarry::aten {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
// Hands CPU tensors to Gloo. A collective that works in place has outputs only.
using Collective = std::function<WorkPtr(c10d::Backend& gloo, Tensors& outputs, Tensors& inputs)>;

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  static std::shared_ptr<Channel> open(c10::intrusive_ptr<c10d::Backend> gloo);

  // Records the collective, if its tensors are on the device. Otherwise it starts it, after all
  // that were recorded before.
  WorkPtr run(c10d::OpType type, Tensors outputs, Tensors inputs, Collective collective);
  // For a direct call, which comes after all the collectives that were recorded before it.
  c10::intrusive_ptr<c10d::Backend> gloo(const char* cause);
  const c10::intrusive_ptr<c10d::Backend::Options>& options() const { return options_; }
  // How many collectives have been asked for, whether or not they have started.
  uint64_t sequence_number() const { return sequence_number_; }
  bool is_broken();
  // Launches what is recorded, and waits for all but receives, which may never be answered.
  void drain();
  // Drops the connections, unless a collective still needs them.
  void close();

  // For exit: drains every channel, or makes programs stop waiting for other ranks.
  static void drain_all();
  static void abandon_all();

 private:
  friend class Exchange;
  void throw_if_broken();
  // False after the timeout. Ctrl-C ends the wait, and `done` is called with the lock held.
  bool wait_until(std::chrono::milliseconds timeout, const std::function<bool()>& done);

  std::mutex mutex_;
  std::condition_variable changed_;
  c10::intrusive_ptr<c10d::Backend> gloo_;
  c10::intrusive_ptr<c10d::Backend::Options> options_;
  std::atomic<uint64_t> sequence_number_ = 0;
  int unfinished_ = 0, receiving_ = 0;
  std::string failure_;
  const pid_t process_ = getpid();
};

}  // namespace tarry::aten
