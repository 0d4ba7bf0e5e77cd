#include "diagnostics/listener.h"

#include <algorithm>
#include <iostream>

#include "diagnostics/checker.h"
#include "diagnostics/compile_history.h"
#include "diagnostics/journal.h"
#include "diagnostics/progress.h"
#include "support/settings.h"

namespace tarry::diagnostics {
namespace {

using runtime::Cause;
using runtime::Operand;
using runtime::Program;
using runtime::Record;
using runtime::Signature;
using runtime::Trace;
using Level = Journal::Level;

bool checks() { return settings().mode.number() == kCheck; }
bool logs() { return settings().log_cuts.number() != 0; }

std::string count_ops(const Trace& trace) {
  return std::to_string(trace.records.size()) + (trace.records.size() == 1 ? " op" : " ops");
}

std::vector<Entry::Op> graph_of(const Trace& trace) {
  std::vector<Entry::Op> graph;
  std::vector<int> writers(trace.slots.size(), -1);
  for (const Record& record : trace.records) {
    const Signature& signature = *record.signature;
    Entry::Op op{std::string(signature.name), describe_operands(signature), record.site, {}};
    const std::span used = trace.operands_of(record);
    for (const Operand& operand : used) {
      if (writers[operand.slot] >= 0) op.inputs.push_back(writers[operand.slot]);
    }
    for (size_t i = 0; i < used.size(); ++i) {
      if (signature.operands[i].written) writers[used[i].slot] = static_cast<int>(graph.size());
    }
    graph.push_back(std::move(op));
  }
  return graph;
}

// As in "addmm, relu". Sizes are left out, so that the profiler groups similar kernels.
std::string name_kernel(const Trace& trace, std::span<const int> records) {
  constexpr size_t kMostNames = 6;
  std::vector<std::string_view> names;
  for (int index : records) {
    std::string_view name = trace.records[index].signature->name;
    if (name.starts_with("aten::")) name = name.substr(6, name.find('.') - 6);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostNames); ++i) {
    text += (i > 0 ? ", " : "") + std::string(names[i]);
  }
  return names.size() > kMostNames ? text + ", ..." : text;
}

// Equal for runs that come from the same lines of the user's code.
uint64_t usage_of(const Trace& trace) {
  Words identity = {std::bit_cast<int64_t>(trace.site)};
  for (const Record& record : trace.records) {
    identity.push_back(std::bit_cast<int64_t>(record.site));
    identity.push_back(std::bit_cast<int64_t>(record.signature->name.data()));
  }
  return WordsHash()(identity);
}

class ObservedRun : public runtime::RunObserver {
 public:
  ObservedRun(const Trace& trace, int64_t program, runtime::Device& device)
      : trace_(trace),
        checker_(checks() ? std::make_unique<Checker>(trace, device) : nullptr),
        program_(program),
        usage_(usage_of(trace)) {}

  void on_step(const Step& step) override {
    if (dumps(kDumpTimes)) {
      std::cerr << std::to_string(1e-3 * (step.time.end - step.time.begin)) + " us  " +
                       step.describe() + "\n";
    }
    const Topic topic{Activity::Kernel, "", nullptr, program_, usage_, step.index};
    Journal::add(topic, step.time, 0, [&](Entry& entry) {
      entry.topic.text = name_kernel(trace_, step.ops);
      entry.topic.site = step.ops.empty() ? nullptr : trace_.records[step.ops.front()].site;
      entry.detail = step.describe();
      entry.members.assign(step.ops.begin(), step.ops.end());
      entry.is_call = step.is_call;
    });
  }

  void on_finish(bool skipped_ops) override {
    Journal::add({Activity::Run, "", trace_.site, program_, usage_}, {begin_, now()},
                 std::ssize(trace_.records), [&](Entry& entry) { entry.graph = graph_of(trace_); });
    if (checker_ && !skipped_ops) checker_->verify();
  }

 private:
  const Trace& trace_;
  std::unique_ptr<Checker> checker_;
  int64_t program_;
  uint64_t usage_;
  int64_t begin_ = now();
};

class Diagnostics : public runtime::Listener {
  bool on_api_call(bool records_op) override {
    if (!records_op) history_.deliver_warning();
    return Journal::wants(Level::Everything) || logs() || checks() ||
           (records_op ? history_.wants_sites_of_ops() : history_.wants_sites_of_cuts());
  }

  void on_cut(const Trace& trace, Cause cause) override {
    if (logs()) {
      std::cerr << "tarry: cut after " + count_ops(trace) + " by " + cause.text + ", at " +
                       to_string(trace.site) + "\n";
    }
    if (!Journal::wants(Level::Everything)) return;
    const int64_t time = now();
    const Interval instant{time, time};
    Journal::add({Activity::Cut, cause.text, trace.site}, instant, std::ssize(trace.records),
                 [&](Entry& entry) { entry.cause = cause.kind; });
    for (const Record& record : trace.records) {
      const Signature& signature = *record.signature;
      if (signature.lowered || signature.async != Signature::Async::None) continue;
      Journal::add({Activity::Call, std::string(signature.name), record.site}, instant, 0,
                   [&](Entry& entry) { entry.detail = signature.declined; });
    }
  }

  std::shared_ptr<void> on_compile(size_t ops) override { return std::make_shared<Progress>(ops); }

  void on_compiled(const Trace& trace, const std::shared_ptr<const Program>& program,
                   Interval time) override {
    const Difference difference =
        history_.add(trace, program, logs() || Journal::wants(Level::Everything));
    Journal::add({Activity::Compile, "", trace.site, program->number}, time,
                 std::ssize(trace.records), [&](Entry& entry) {
                   entry.detail = difference.text;
                   entry.origin = difference.site;
                   entry.nearest = difference.nearest;
                 });
    if (!logs()) return;
    std::string line = "tarry: compiled program " + std::to_string(program->number) + " (" +
                       count_ops(trace) + ", " + std::to_string((time.end - time.begin) / 1000000) +
                       " ms) for the cut at " + to_string(trace.site) + ": ";
    if (difference.nearest > 0) line += "like " + std::to_string(difference.nearest) + ", but ";
    line += difference.text;
    if (difference.site != nullptr) line += ", at " + to_string(difference.site);
    std::cerr << line + "\n";
  }

  void on_specialised(const Trace& trace) override {
    history_.count_specialisation(trace.site);
    if (logs()) {
      std::cerr << "tarry: the plugin compiled for new sizes (" + count_ops(trace) +
                       ") for the cut at " + to_string(trace.site) + "\n";
    }
  }

  std::unique_ptr<runtime::RunObserver> on_run(const Trace& trace, const Program& program,
                                               runtime::Device& device) override {
    history_.count_launch();
    if (!Journal::wants(Level::Kernels) && !checks() && !dumps(kDumpTimes)) return nullptr;
    return std::make_unique<ObservedRun>(trace, program.number, device);
  }

  bool wants_times() const override { return Journal::wants(Level::Everything); }

  void on_time(Activity activity, Cause cause, const Site* site, Interval time) override {
    Journal::add({activity, cause.text, site}, time, 0, [&](Entry& entry) {
      entry.cause = cause.kind;
      entry.detail = cause.detail;
    });
  }

  CompileHistory history_;
};

}  // namespace

void start_listening() { runtime::set_listener(*new Diagnostics()); }

}  // namespace tarry::diagnostics
