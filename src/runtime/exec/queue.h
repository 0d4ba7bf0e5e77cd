// Runs launched traces, one at a time and in order, on a worker thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "runtime/exec/program_cache.h"
#include "support/locks.h"

namespace tarry::runtime {

using Lock = std::unique_lock<std::mutex>;

// The failures of one thread's launches that may not have been raised yet.
using Inbox = std::vector<FailurePtr>;

// Every method needs `mutex` held. Those that take the lock may let go of it for a while.
class Queue {
 public:
  explicit Queue(Backend& backend);

  bool has_room() const;
  // Takes the trace, and leaves an empty one. Nothing runs it until `wake` or `wait_for`.
  Ticket push(Trace& trace, std::shared_ptr<Inbox> inbox);
  void wake();
  void wait_for(Lock& lock, Ticket ticket) { wait_for(lock, ticket, nullptr); }
  // Waits for the buffer's last write. True if its program has delivered it, and is still running.
  bool wait_to_read(Lock& lock, const Buffer& buffer);
  void wait_for_room(Lock& lock) { wait_for(lock, finished_ + 1); }

  Ticket launched() const { return launched_; }
  Ticket finished() const { return finished_; }
  // It alone needs no lock.
  bool has_failed() const { return has_failed_; }

  // While paused, nothing starts. It lets tests see unfinished programs without a clock.
  void pause(bool paused);
  // Ends the worker's part, after a short grace. From then on, callers run their own programs.
  void close(Lock& lock);
  bool closed() const { return closed_; }
  // Waits for all launches without the host's help, as a fork must.
  void drain(Lock& lock);
  void forget_worker();
  void release_memory(Lock& lock);

  std::mutex& mutex = mutex_of(Rank::Queue);

 private:
  struct Launch {
    Trace trace;
    std::shared_ptr<Inbox> inbox;
  };

  bool can_start() const { return !running_ && !paused_ && !waiting_.empty(); }
  void wait_for(Lock& lock, Ticket ticket, const Buffer* or_delivery_of);
  void work();
  void stay_awake(Lock& lock);
  void run_next(Lock& lock);

  Backend& backend_;
  ProgramCache programs_;
  std::deque<Launch> waiting_;
  std::vector<Trace> spare_;  // empty traces, kept for their capacity
  Ticket launched_ = 0, finished_ = 0;
  bool running_ = false, paused_ = false, closed_ = false, has_worker_ = false;
  std::atomic<bool> has_failed_ = false;
  std::atomic<uint64_t> wakes_ = 0;
  Signals signals_;
  const Buffer* delivered_ = nullptr;  // by the running program
  std::condition_variable work_arrived_, work_finished_;
};

}  // namespace tarry::runtime
