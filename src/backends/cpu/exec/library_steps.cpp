#include "backends/cpu/exec/library_steps.h"

#include "ir/error.h"

namespace tarry::cpu {
namespace {

using ir::Op;

class CallStep : public Step {
 public:
  explicit CallStep(const LibraryCall& call)
      : node_(call.id), record_(call.node.as<ir::CallAttrs>().record) {}

  int64_t work(const int64_t*) const override { return 0; }  // its threads are PyTorch's
  void run(const Context& context) const override {
    context.execution.call(record_, [&](size_t i, bool) { return context.storages[reads[i]]; });
  }

  std::string describe(const int64_t*) const override {
    return "call of record " + std::to_string(record_);
  }
  ir::NodeId verdict() const override { return node_; }
  bool is_kernel() const override { return false; }
  bool is_call() const override { return true; }

 private:
  ir::NodeId node_;
  int64_t record_;
};

class CheckStep : public Step {
 public:
  explicit CheckStep(const LibraryCall& call)
      : node_(call.id),
        record_(call.node.record),
        check_(call.graph.checks[call.node.as<ir::CheckAttrs>().check]),
        offender_(call.input(0)),
        bound_(call.numbers.add({call.node.as<ir::CheckAttrs>().bound})) {}

  int64_t work(const int64_t*) const override { return 0; }
  void run(const Context& context) const override {
    const int64_t offender = *reinterpret_cast<const int64_t*>(offender_.view(context).data);
    if (offender == ir::kPassed) return;
    context.execution.fail(record_, check_, offender, context.numbers[bound_]);
  }

  std::string describe(const int64_t*) const override { return "check"; }
  ir::NodeId verdict() const override { return node_; }
  bool is_kernel() const override { return false; }

 private:
  ir::NodeId node_;
  int record_;
  ir::CheckInfo check_;
  Array offender_;
  int bound_;
};

const LibraryTable kTable = {{Op::Call, make_step<CallStep>}, {Op::Check, make_step<CheckStep>}};

const LibraryEntry& entry_of(const ir::Node& node) {
  const LibraryEntry* entry = LibraryTable::find(node.op);
  if (entry == nullptr) ir::fail("no step runs " + std::string(ir::name_of(node.op)));
  return *entry;
}

}  // namespace

bool takes_layout(const ir::Node& node, size_t input, const ir::Window& window) {
  const auto takes = entry_of(node).takes_layout;
  return takes == nullptr || takes(node, input, window);
}

bool can_round_weight(const ir::Node& node) {
  const auto can = ir::is_library(node.op) ? entry_of(node).can_round_weight : nullptr;
  return can != nullptr && can(node);
}

std::unique_ptr<Step> make_library_step(const LibraryCall& call) {
  return entry_of(call.node).make(call);
}

}  // namespace tarry::cpu
