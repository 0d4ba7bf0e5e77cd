#include "backends/cpu/schedule/schedule.h"

#include <algorithm>

#include "backends/cpu/conv/chain.h"
#include "backends/cpu/exec/batch_step.h"
#include "backends/cpu/gemm/gemm_step.h"
#include "backends/cpu/schedule/fold_casts.h"
#include "backends/cpu/schedule/fold_dequantization.h"
#include "backends/cpu/schedule/fold_repeated_heads.h"
#include "backends/cpu/schedule/fusion.h"
#include "backends/cpu/schedule/narrow_indices.h"
#include "backends/cpu/schedule/nest_builder.h"
#include "backends/cpu/schedule/short_rows.h"
#include "ir/library/loop.h"

namespace tarry::cpu {
namespace {

using ir::kNone;
using ir::NodeId;
using ir::Op;

// A nest looks this many steps back for a GEMM to be the epilogue of, or for a batch to join.
constexpr int kReach = 8;

class Scheduler {
 public:
  Scheduler(ir::Graph& graph, KernelCache& kernels, const LibraryCall* loop)
      : graph_(graph), kernels_(kernels), loop_(loop), assignment_(graph, plan_) {}

  Plan run() {
    schedule_checks_of_inputs();
    for (NodeId id = 0, end = graph_.size(); id < end; ++id) {
      if (assignment_.uses.root[id] == id) schedule(id);
    }
    find_private_results();
    chain_convolutions(plan_);
    return std::move(plan_);
  }

 private:
  // A write waits for the checks before it, which would keep an optimizer's update from fusing with
  // its gradient. Most checks only look at indices among the program's inputs, so they run first.
  void schedule_checks_of_inputs() {
    std::vector<bool> is_early(graph_.size());
    for (NodeId id = 0; id < std::ssize(is_early); ++id) {
      const ir::Node& node = graph_[id];
      is_early[id] =
          !node.is_version() && node.op != Op::Call && !ir::is_library(node.op) &&
          std::ranges::all_of(node.inputs, [&](const ir::Value& x) {
            return !ir::is_float(x.dtype) && (is_early[x.node] || graph_[x.node].op == Op::Buffer);
          });
      if (!is_early[id] || node.op != Op::Check) continue;
      schedule(node.inputs[0].node, true);
      schedule(id);
    }
  }

  void find_private_results() {
    std::vector<int> first_user(plan_.storages.size(), -1), last_user(plan_.storages.size());
    for (int index = 0; index < std::ssize(plan_.steps); ++index) {
      for (const auto* storages : {&plan_.steps[index]->reads, &plan_.steps[index]->writes}) {
        for (int storage : *storages) {
          if (first_user[storage] < 0) first_user[storage] = index;
          last_user[storage] = index;
        }
      }
    }
    for (const auto& step : plan_.steps) {
      auto* gemm = dynamic_cast<GemmStep*>(step.get());
      if (gemm == nullptr) continue;
      const int result = gemm->writes[0];
      if (plan_.storages[result].slot == ir::kScratchBuffer &&
          first_user[result] == last_user[result]) {
        gemm->keep_result_private();
      }
    }
  }

  void schedule(NodeId id, bool alone = false) {
    while (!assignment_.is_done(id)) {
      if (!runs_in_loops(graph_[id])) return add_library_step(id);
      Fusion fusion(assignment_);
      if (const NodeId blocker = fusion.start(id); blocker != kNone) {
        schedule(blocker);
        continue;
      }
      if (!alone) fusion.grow([&](NodeId ready) { schedule(ready, true); });
      add_loops(build_nest(fusion.group(), assignment_));
    }
  }

  void add_loops(const LoopNest& nest) {
    auto& steps = plan_.steps;
    for (auto it = steps.end(); it != steps.begin() && steps.end() - it < kReach;) {
      auto* gemm = dynamic_cast<GemmStep*>((--it)->get());
      if (gemm == nullptr) continue;
      const auto blocks = [&](const auto& step) { return depends(*step, *gemm); };
      if (std::none_of(it + 1, steps.end(), blocks) && attach_epilogue(*gemm, nest)) {
        std::rotate(it, it + 1, steps.end());
        return;
      }
    }
    const auto new_storage = [&](ir::Int bytes) { return assignment_.new_scratch(bytes); };
    for (LoopNest& part : vectorize_short_rows(nest, new_storage)) {
      narrow_indices(part);
      add_to_batch(part);
    }
  }

  void add_to_batch(const LoopNest& nest) {
    auto step = std::make_unique<LoopStep>(nest, plan_.numbers, kernels_);
    // Temporaries of one batch are alive together, so they could not share memory or stay in cache.
    const bool may_move = std::ranges::all_of(step->writes, [&](int storage) {
      return plan_.storages[storage].slot != ir::kScratchBuffer ||
             plan_.storages[storage].bytes <= 8 || std::ranges::count(step->reads, storage) > 0 ||
             (step->only_store && ir::numel(nest.loops) == 1);
    });
    auto& steps = plan_.steps;
    for (auto it = steps.rbegin(); may_move && it != steps.rend() && it - steps.rbegin() < kReach;
         ++it) {
      auto* batch = dynamic_cast<BatchStep*>(it->get());
      if (batch != nullptr && batch->accepts(*step)) return batch->add(std::move(step));
      if (batch == nullptr || batch->precedes(*step)) break;
    }
    steps.push_back(std::make_unique<BatchStep>(std::move(step)));
  }

  bool attach_epilogue(GemmStep& gemm, const LoopNest& nest) {
    if (!gemm.matrix ||
        std::ranges::count(nest.operands, gemm.matrix->storage, &Access::storage) == 0) {
      return false;
    }
    for (const Instruction& inst : nest.code) {
      if (inst.op == Op::Update &&
          std::ranges::count(gemm.reads, nest.operands[inst.operand].storage) > 0) {
        return false;
      }
    }
    // A write is skipped by restoring its buffer, which would also undo another write of the step.
    for (NodeId first : gemm.updates) {
      for (NodeId second : nest.updates) {
        if (graph_[first].buffer == graph_[second].buffer &&
            graph_[first].condition != graph_[second].condition) {
          return false;
        }
      }
    }
    const auto tiled = as_matrix_nest(nest, *gemm.matrix);
    if (tiled) gemm.attach(std::make_unique<LoopStep>(*tiled, plan_.numbers, kernels_));
    return tiled.has_value();
  }

  Access row_major_copy(const ir::Value& edge, int record) {
    const NodeId copy = assignment_.append({.op = Op::Copy,
                                            .dtype = edge.dtype,
                                            .shape = edge.shape(),
                                            .inputs = {edge},
                                            .record = record});
    schedule(copy, true);
    return assignment_.resolve({copy, edge.dtype, ir::row_major(edge.shape())});
  }

  Constancy constancy_of(const ir::Value& edge) const {
    const int64_t slot = assignment_.constant_slot(edge);
    if (loop_ == nullptr || slot < 0) return {slot};
    const auto& loop = loop_->node.as<ir::LoopAttrs>();
    const ir::LoopPort& port = loop.ports[slot];
    if (port.role != ir::LoopPort::Role::Invariant) return {};
    return {loop_->constancy[port.index].slot, loop.rounds};
  }

  void add_library_step(NodeId id) {
    // Appending to the graph moves its nodes.
    const ir::Node node = graph_[id];
    for (NodeId awaited = kNone; (awaited = assignment_.awaited_by(node)) != kNone;)
      schedule(awaited);
    LibraryCall call{graph_, id, node, plan_.numbers, kernels_};
    std::vector<int> reads, writes;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ir::Value& edge = node.inputs[i];
      schedule(edge.node);
      if (assignment_.uses.overwriter[edge.node] == id) {
        for (NodeId reader : std::vector(assignment_.uses.users[edge.node])) {
          if (reader != id) schedule(reader);
        }
      }
      Access access = assignment_.resolve(edge);
      const bool usable = takes_layout(node, i, access.window);
      call.inputs.push_back(usable ? std::move(access) : row_major_copy(edge, node.record));
      call.constancy.push_back(usable ? constancy_of(edge) : Constancy());
      reads.push_back(call.inputs.back().storage);
    }
    assignment_.state[id] = BufferAssignment::State::Done;
    std::vector<NodeId> updates;
    for (NodeId result : graph_.results_of(id)) {
      assignment_.state[result] = BufferAssignment::State::Done;
      if (graph_[result].is_version()) {
        writes.push_back(reads[graph_[result].result_number()]);
      } else {
        std::vector<int> busy = reads;
        busy.insert(busy.end(), writes.begin(), writes.end());
        call.results.push_back(assignment_.place_result(result, busy, updates));
        writes.push_back(call.results.back().storage);
      }
    }
    std::unique_ptr<Step> step = make_library_step(call);
    step->reads = std::move(reads);
    step->writes = std::move(writes);
    step->updates = std::move(updates);
    add_record(step->records, node.record);
    plan_.steps.push_back(std::move(step));
  }

  const ir::Graph& graph_;
  KernelCache& kernels_;
  const LibraryCall* loop_;
  Plan plan_;
  BufferAssignment assignment_;
};

}  // namespace

Plan schedule(ir::Graph& graph, KernelCache& kernels, const LibraryCall* loop) {
  fold_dequantization(graph);
  fold_repeated_heads(graph);
  fold_casts(graph);
  return Scheduler(graph, kernels, loop).run();
}

}  // namespace tarry::cpu
