#include "diagnostics/notes.h"

#include <algorithm>
#include <iostream>

#include "diagnostics/recompile_warning.h"
#include "support/settings.h"

namespace tarry::runtime {
namespace {

using Level = Journal::Level;

thread_local const Visit* outermost = nullptr;
thread_local const RunNote* running = nullptr;

bool logs() { return settings().log_cuts.number() != 0; }

bool wants_every_site() {
  return Journal::wants(Level::Everything) || logs() || settings().mode.number() == kCheck;
}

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

// As in "addmm, relu". Sizes are left out, so that a profile adds up like kernels.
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

}  // namespace

Visit::Visit(std::string_view cause) : cause_(cause) {
  loop_watch().deliver_warning();
  if (wants_every_site() || loop_watch().wants_sites_of_cuts()) begin();
}

Visit::Visit(ForOp) {
  if (!wants_every_site() && !loop_watch().wants_sites_of_ops()) return;
  cause_ = settings().mode.number() == kEager ? "the eager mode" : "a full queue";
  begin();
}

void Visit::begin() {
  if (outermost != nullptr) return;
  const int64_t start = now();
  site_ = host().caller();
  Timed::exclude(now() - start);
  outermost = this;
}

Visit::~Visit() {
  if (outermost == this) outermost = nullptr;
}

const Site* Visit::site() { return outermost != nullptr ? outermost->site_ : nullptr; }
std::string_view Visit::cause() { return outermost != nullptr ? outermost->cause_ : "the engine"; }

void note_cut(const Trace& trace, std::string_view cause) {
  if (logs()) {
    std::cerr << "tarry: cut after " + count_ops(trace) + " by " + std::string(cause) + ", at " +
                     to_string(trace.site) + "\n";
  }
  if (!Journal::wants(Level::Everything)) return;
  const int64_t instant = now();
  Journal::note({Activity::Cut, std::string(cause), trace.site}, {instant, instant},
                std::ssize(trace.records));
  for (const Record& record : trace.records) {
    const auto& signature = record.signature;
    if (signature->lowered || signature->background != Signature::Call::None) continue;
    Journal::note({Activity::Call, std::string(signature->name), record.site}, {instant, instant});
  }
}

void note_compile(const Trace& trace, int64_t program, Interval time,
                  const std::function<Difference()>& compare) {
  loop_watch().count_compile(trace.site, compare);
  if (!logs() && !Journal::wants(Level::Everything)) return;
  const Difference difference = compare();
  Journal::note({Activity::Compile, "", trace.site, program}, time, std::ssize(trace.records),
                [&](Entry& entry) {
                  entry.detail = difference.text;
                  entry.origin = difference.site;
                  entry.nearest = difference.nearest;
                });
  if (!logs()) return;
  std::string line = "tarry: compiled program " + std::to_string(program) + " (" +
                     count_ops(trace) + ", " + std::to_string((time.end - time.begin) / 1000000) +
                     " ms) for the cut at " + to_string(trace.site) + ": ";
  if (difference.nearest > 0) line += "like " + std::to_string(difference.nearest) + ", but ";
  line += difference.text;
  if (difference.site != nullptr) line += ", at " + to_string(difference.site);
  std::cerr << line + "\n";
}

RunNote::RunNote(const Trace& trace, int64_t program) : trace_(trace), program_(program) {
  loop_watch().count_launch();
  if (!Journal::wants(Level::Kernels)) return;
  Words identity = {std::bit_cast<int64_t>(trace.site)};
  for (const Record& record : trace.records) {
    identity.push_back(std::bit_cast<int64_t>(record.site));
    identity.push_back(std::bit_cast<int64_t>(record.signature->name.data()));
  }
  usage_ = WordsHash()(identity);
  running = this;
  begin_ = now();
}

RunNote::~RunNote() {
  if (begin_ == 0) return;
  running = nullptr;
  Journal::note({Activity::Run, "", trace_.site, program_, usage_}, {begin_, now()},
                std::ssize(trace_.records), [&](Entry& entry) { entry.graph = graph_of(trace_); });
}

const RunNote* RunNote::current() { return running; }

void RunNote::step(int index, Interval time, std::span<const int> records,
                   const std::function<std::string()>& describe) const {
  Journal::note(
      {Activity::Kernel, "", nullptr, program_, usage_, index}, time, 0, [&](Entry& entry) {
        entry.topic.text = name_kernel(trace_, records);
        entry.topic.site = records.empty() ? nullptr : trace_.records[records.front()].site;
        entry.detail = describe();
        entry.members.assign(records.begin(), records.end());
      });
}

}  // namespace tarry::runtime
