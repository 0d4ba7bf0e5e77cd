// Where the engine tells what it is doing: to the journals, to the log of `log_cuts`, and in the
// warning about a loop that keeps compiling.
#pragma once

#include "diagnostics/fingerprint.h"
#include "diagnostics/journal.h"

namespace tarry::runtime {

// One call from the user's program into the engine. It must be made before the engine's lock is
// taken, as it may ask the host for the caller's line, or give it a warning.
class Visit {
 public:
  struct ForOp {};

  explicit Visit(std::string_view cause);
  explicit Visit(ForOp);
  ~Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  // Of this thread's outermost visit. The site is null unless someone wants it.
  static const Site* site();
  static std::string_view cause();

 private:
  void begin();

  std::string_view cause_;
  const Site* site_ = nullptr;
};

void note_cut(const Trace& trace, std::string_view cause);
// `compare` is called only if someone wants its answer.
void note_compile(const Trace& trace, int64_t program, Interval time,
                  const std::function<Difference()>& compare);

// Lives while a program runs, on the thread that runs it.
class RunNote {
 public:
  RunNote(const Trace& trace, int64_t program);
  ~RunNote();
  RunNote(const RunNote&) = delete;
  RunNote& operator=(const RunNote&) = delete;

  // Null unless a back end should time its steps.
  static const RunNote* current();
  // `records` are the ops of which the step computes a part.
  void step(int index, Interval time, std::span<const int> records,
            const std::function<std::string()>& describe) const;

 private:
  const Trace& trace_;
  int64_t program_, begin_ = 0;
  uint64_t usage_ = 0;
};

}  // namespace tarry::runtime
