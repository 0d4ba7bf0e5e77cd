#include "backends/cpu/exec/library_steps.h"

#include <algorithm>

#include "ir/element.h"
#include "ir/error.h"

namespace tarry::cpu {
namespace {

using ir::Op;

class CallStep : public Step {
 public:
  explicit CallStep(const LibraryCall& call) : node_(call.id), record_(call.node.index) {}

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
        check_(call.graph.checks[call.node.index]),
        offender_(call.input(0)),
        bound_(call.numbers.add(call.node.params)) {}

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

class ScanStep : public Step {
 public:
  explicit ScanStep(const LibraryCall& call)
      : combine_(call.node.combine),
        input_(as_rows(call.inputs[0]), call.numbers),
        result_(as_rows(call.results[0]), call.numbers) {}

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
  static Access as_rows(const Access& access) {
    const ir::Shape& shape = access.window.sizes;
    return {access.storage,
            access.dtype,
            {{ir::numel(shape) / shape.back(), shape.back()}, {0, 0}, access.window.offset}};
  }

  ir::Combine combine_;
  Array input_, result_;
};

}  // namespace

void ProductStep::attach(std::unique_ptr<LoopStep> epilogue) {
  absorb(*epilogue);
  epilogue_ = std::move(epilogue);
  matrix.reset();
}

void ProductStep::keep_result_private() {
  consumes_result_ = epilogue_ && std::ranges::count(epilogue_->writes, writes[0]) == 0;
}

Epilogue ProductStep::epilogue(const Context& context) const {
  if (!epilogue_) return {};
  Epilogue result{
      [this, &context](Range rows, Range columns) { epilogue_->run_tile(context, rows, columns); },
      epilogue_->whole_matrix(context, writes[0])};
  if (consumes_result_) {
    result.consume = [this, &context](Range rows, Range columns, float* block, int64_t ld) {
      const LoopStep::Substitute substitute{writes[0], block, ld};
      epilogue_->run_tile(context, rows, columns, &substitute);
    };
  }
  return result;
}

std::string ProductStep::describe_epilogue(const int64_t* numbers) const {
  return epilogue_ ? ", then " + epilogue_->describe(numbers) : "";
}

bool takes_layout(const ir::Node& node, size_t input, const ir::Window& window) {
  const bool convolves = node.op >= Op::Conv && node.op <= Op::ConvWeightGrad;
  if (convolves && input == 1 && node.op != Op::ConvWeightGrad) {
    return ir::compose(
               ir::row_major({window.sizes[0], window.sizes[1], window.sizes[2] * window.sizes[3]}),
               window)
        .has_value();
  }
  return !(convolves || node.op == Op::Scan) ||
         window.strides == ir::row_major(window.sizes).strides;
}

bool can_round_weight(const ir::Node& node) {
  return (node.op == Op::Matmul || (node.op == Op::Conv && node.index == 0)) && has_fast_pairs();
}

std::unique_ptr<Step> make_library_step(const LibraryCall& call) {
  switch (call.node.op) {
    case Op::Call: return std::make_unique<CallStep>(call);
    case Op::Check: return std::make_unique<CheckStep>(call);
    case Op::Scan: return std::make_unique<ScanStep>(call);
    case Op::Matmul: return make_matmul(call);
    case Op::Conv:
    case Op::ConvInputGrad:
    case Op::ConvWeightGrad: return make_convolution(call);
    case Op::Attention:
    case Op::AttentionGrad: return make_attention(call);
    default: ir::fail("no step runs " + std::string(ir::name_of(call.node.op)));
  }
}

}  // namespace tarry::cpu
