#include "backends/cpu/exec/library_steps.h"

#include <algorithm>

#include "ir/library/scan.h"

namespace tarry::cpu {
namespace {

using ir::Op;

class CallStep : public Step {
 public:
  explicit CallStep(const LibraryCall& call)
      : node_(call.id), record_(call.node.as<ir::CallAttrs>().record) {}

  void run(const Context& context) const override {
    const runtime::Trace& trace = context.trace;
    const runtime::Record& record = trace.records[record_];
    // A library kernel need not be safe on garbage.
    if (context.propagation.skips(record)) return record.signature->skip();
    std::vector<char*> buffers;
    buffers.reserve(reads.size());
    for (int storage : reads) buffers.push_back(context.storages[storage]);
    try {
      record.signature->call(buffers, trace.operands.data() + record.first_operand,
                             trace.scalars.data() + record.first_scalar, trace.threads);
    } catch (...) {
      context.propagation.fail(record, std::current_exception());
    }
  }

  std::string describe(const int64_t*) const override {
    return "call of record " + std::to_string(record_);
  }
  ir::NodeId verdict() const override { return node_; }
  bool is_kernel() const override { return false; }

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

  void run(const Context& context) const override {
    const int64_t offender = *reinterpret_cast<const int64_t*>(offender_.view(context).data);
    if (offender == ir::kPassed) return;
    context.propagation.fail(context.trace.records[record_],
                             runtime::error_of(check_, offender, context.numbers[bound_]));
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

class ScanStep : public Step {
 public:
  explicit ScanStep(const LibraryCall& call)
      : combine_(call.node.as<ir::ScanAttrs>().combine),
        input_(call.rows_of(call.inputs[0])),
        result_(call.rows_of(call.results[0])) {}

  void run(const Context& context) const override {
    const View in = input_.view(context), out = result_.view(context);
    const int64_t rows = in.sizes[0], length = in.sizes[1];
    const int64_t tasks = rows * length < 16384 ? 1 : context.threads;
    ir::with_element(in.dtype, [&]<typename Element>(Element) {
      parallel_for(tasks, context.threads, [&](int64_t task, int) {
        const Range range = share_of(rows, tasks, task);
        for (int64_t row = range.begin; row < range.end; ++row) {
          auto total = ir::identity<typename Element::Wide>(combine_);
          for (int64_t i = row * length; i < (row + 1) * length; ++i) {
            total = ir::combined(combine_, total, Element::load(in.data, i));
            Element::store(out.data, i, total);
          }
        }
      });
    });
  }

  std::string describe(const int64_t* numbers) const override {
    return "scan " + to_string({input_.sizes(numbers), 2});
  }

 private:
  ir::Combine combine_;
  Array input_, result_;
};

const LibraryTable kTable = {{Op::Call, make_step<CallStep>},
                             {Op::Check, make_step<CheckStep>},
                             {ir::kScan, make_step<ScanStep>, is_row_major}};

const LibraryEntry& entry_of(const ir::Node& node) {
  const LibraryEntry* entry = LibraryTable::find(node.op);
  if (entry == nullptr) ir::fail("no step runs " + std::string(ir::name_of(node.op)));
  return *entry;
}

}  // namespace

void GemmStep::attach(std::unique_ptr<LoopStep> epilogue) {
  absorb(*epilogue);
  epilogue_ = std::move(epilogue);
  matrix.reset();
}

void GemmStep::keep_result_private() {
  consumes_result_ = epilogue_ && std::ranges::count(epilogue_->writes, writes[0]) == 0;
}

Epilogue GemmStep::epilogue(const Context& context) const {
  if (!epilogue_) return {};
  Epilogue result{
      [this, &context](Range rows, Range columns) { epilogue_->run_tile(context, rows, columns); },
      epilogue_->operand_like_result(context, writes[0])};
  if (consumes_result_) {
    result.consume = [this, &context](Range rows, Range columns, float* block, int64_t ld) {
      const LoopStep::Substitute substitute{writes[0], block, ld};
      epilogue_->run_tile(context, rows, columns, &substitute);
    };
  }
  return result;
}

std::string GemmStep::describe_epilogue(const int64_t* numbers) const {
  return epilogue_ ? ", then " + epilogue_->describe(numbers) : "";
}

bool takes_layout(const ir::Node& node, size_t input, const ir::Window& window) {
  const auto takes = entry_of(node).takes_layout;
  return takes == nullptr || takes(node, input, window);
}

bool can_round_weight(const ir::Node& node) {
  const auto can = ir::is_library(node.op) ? entry_of(node).can_round_weight : nullptr;
  return can != nullptr && can(node) && has_fast_pairs();
}

std::unique_ptr<Step> make_library_step(const LibraryCall& call) {
  return entry_of(call.node).make(call);
}

}  // namespace tarry::cpu
