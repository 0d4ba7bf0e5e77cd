#include "torch/distributed/process_group.h"

#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "torch/device/device.h"
#include "torch/distributed/checks.h"

namespace tarry::aten {
namespace {

using c10d::OpType;
using Lists = std::vector<Tensors>;
using Sizes = std::vector<int64_t>;

// A process has one device, so there is one list; ranks other than a root may have none.
Tensors only(const Lists& lists) {
  TORCH_CHECK(lists.size() <= 1, "tarry: a collective takes one list of tensors, not ",
              lists.size());
  return lists.empty() ? Tensors() : lists[0];
}

Lists nested(const Tensors& list) { return list.empty() ? Lists() : Lists{list}; }

// In `call`, `out` and `in` are the CPU tensors that stand for the outputs and the inputs.
#define TARRY_GLOO(call)                                                                    \
  [=](Backend& gloo, [[maybe_unused]] Tensors& out, [[maybe_unused]] Tensors& in) mutable { \
    return gloo.call;                                                                       \
  }

class ProcessGroup : public c10d::Backend {
 public:
  explicit ProcessGroup(c10::intrusive_ptr<Backend> gloo)
      : Backend(gloo->getRank(), gloo->getSize()), channel_(Channel::open(std::move(gloo))) {}
  ~ProcessGroup() override { channel_->close(); }

  const std::string getBackendName() const override { return kDeviceName; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return channel_->sequence_number(); }
  void enableCollectivesTiming() override {}
  c10::intrusive_ptr<Options> getBackendOptions() override { return channel_->options(); }
  void setTimeout(std::chrono::milliseconds timeout) override {
    channel_->gloo("a change of a group's timeout")->setTimeout(timeout);
  }
  c10d::ErrorType getError() override {
    return channel_->is_broken() ? c10d::ErrorType::COMM_ERROR : c10d::ErrorType::SUCCESS;
  }
  void abort() override { channel_->close(); }
  void shutdown() override {
    channel_->drain();
    channel_->close();
  }

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    for (int rank : ranks) check_rank(rank, size_);
    auto part = channel_->gloo("a split of a group")->split(store, ranks, options);
    return part ? make_process_group(std::move(part)) : nullptr;
  }
  c10::intrusive_ptr<Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                    const c10::intrusive_ptr<Options>& options, const int& rank,
                                    const int& size) override {
    return make_process_group(
        channel_->gloo("a merge of groups")->merge(store, options, rank, size));
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    check_rank(options.rootRank, size_);
    return channel_->run(OpType::BROADCAST, tensors, {}, TARRY_GLOO(broadcast(out, options)));
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    check_reduction(tensors, options.reduceOp);
    return channel_->run(OpType::ALLREDUCE, tensors, {}, TARRY_GLOO(allreduce(out, options)));
  }

  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }

  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override {
    check_reduction(tensors, options.reduceOp);
    check_one_dtype(tensors);
    return channel_->run(OpType::ALLREDUCE_COALESCED, tensors, {},
                         TARRY_GLOO(allreduce_coalesced(out, options)));
  }

  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    check_rank(options.rootRank, size_);
    check_reduction(tensors, options.reduceOp);
    return channel_->run(OpType::REDUCE, tensors, {}, TARRY_GLOO(reduce(out, options)));
  }

  WorkPtr allgather(Lists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override {
    check_pieces(only(outputs), inputs.at(0), size_);
    return channel_->run(OpType::ALLGATHER, only(outputs), inputs,
                         [=](Backend& gloo, Tensors& out, Tensors& in) {
                           Lists lists = nested(out);
                           return gloo.allgather(lists, in, options);
                         });
  }

  WorkPtr allgather_coalesced(Lists& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override {
    check_count(outputs.size(), size_);
    check_one_dtype(inputs);
    Tensors all;
    for (const Tensors& list : outputs) {
      TORCH_CHECK(list.size() == inputs.size(), "tarry: each list of outputs needs ", inputs.size(),
                  " tensors, not ", list.size());
      for (size_t i = 0; i < list.size(); ++i) check_like(list[i], inputs[i]);
      all.insert(all.end(), list.begin(), list.end());
    }
    return channel_->run(OpType::ALLGATHER_COALESCED, all, inputs,
                         [=](Backend& gloo, Tensors& out, Tensors& in) {
                           Lists lists(gloo.getSize());
                           for (size_t i = 0; i < out.size(); ++i)
                             lists[i / in.size()].push_back(out[i]);
                           return gloo.allgather_coalesced(lists, in, options);
                         });
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    check_multiple(output, input, size_);
    // Gloo takes pieces that are concatenated, and not those that are stacked.
    return channel_->run(OpType::_ALLGATHER_BASE, {output}, {input},
                         [=](Backend& gloo, Tensors& out, Tensors& in) {
                           at::Tensor whole = out[0].view(-1), piece = in[0].reshape(-1);
                           return gloo._allgather_base(whole, piece, options);
                         });
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    for (size_t i = 0; i < inputs.size(); ++i) check_multiple(outputs.at(i), inputs[i], size_);
    return channel_->run(OpType::ALLGATHER_COALESCED, outputs, inputs,
                         TARRY_GLOO(allgather_into_tensor_coalesced(out, in, options)));
  }

  WorkPtr gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    check_rank(options.rootRank, size_);
    check_pieces(only(outputs), inputs.at(0), rank_ == options.rootRank ? size_ : 0);
    return channel_->run(OpType::GATHER, only(outputs), inputs,
                         [=](Backend& gloo, Tensors& out, Tensors& in) {
                           Lists lists = nested(out);
                           return gloo.gather(lists, in, options);
                         });
  }

  WorkPtr scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    check_rank(options.rootRank, size_);
    check_pieces(only(inputs), outputs.at(0), rank_ == options.rootRank ? size_ : 0);
    return channel_->run(OpType::SCATTER, outputs, only(inputs),
                         [=](Backend& gloo, Tensors& out, Tensors& in) {
                           Lists lists = nested(in);
                           return gloo.scatter(out, lists, options);
                         });
  }

  WorkPtr reduce_scatter(Tensors& outputs, Lists& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    check_count(only(inputs).size(), size_);
    check_like(outputs.at(0), inputs[0][rank_]);
    check_reduction(inputs[0], options.reduceOp);
    return channel_->run(OpType::REDUCE_SCATTER, outputs, only(inputs),
                         [=](Backend& gloo, Tensors& out, Tensors& in) {
                           Lists lists = nested(in);
                           return gloo.reduce_scatter(out, lists, options);
                         });
  }

  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    check_multiple(input, output, size_);
    check_reduction({input}, options.reduceOp);
    return channel_->run(OpType::_REDUCE_SCATTER_BASE, {output}, {input},
                         [=](Backend& gloo, Tensors& out, Tensors& in) {
                           at::Tensor piece = out[0].view(-1), whole = in[0].reshape(-1);
                           return gloo._reduce_scatter_base(piece, whole, options);
                         });
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    for (size_t i = 0; i < inputs.size(); ++i) check_multiple(inputs[i], outputs.at(i), size_);
    check_reduction(inputs, options.reduceOp);
    return channel_->run(OpType::REDUCE_SCATTER, outputs, inputs,
                         TARRY_GLOO(reduce_scatter_tensor_coalesced(out, in, options)));
  }

  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, Sizes& output_sizes,
                        Sizes& input_sizes, const c10d::AllToAllOptions& options) override {
    c10d::checkSplitSizes(input_sizes, input, size_);
    c10d::checkSplitSizes(output_sizes, output, size_);
    return channel_->run(
        OpType::ALLTOALL_BASE, {output}, {input},
        TARRY_GLOO(alltoall_base(out[0], in[0], output_sizes, input_sizes, options)));
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override {
    check_count(inputs.size(), size_);
    check_count(outputs.size(), size_);
    return channel_->run(OpType::ALLTOALL, outputs, inputs, TARRY_GLOO(alltoall(out, in, options)));
  }

  WorkPtr send(Tensors& tensors, int rank, int tag) override {
    check_rank(rank, size_);
    check_tag(tag);
    return channel_->run(OpType::SEND, {}, tensors, TARRY_GLOO(send(in, rank, tag)));
  }

  WorkPtr recv(Tensors& tensors, int rank, int tag) override {
    check_rank(rank, size_);
    check_tag(tag);
    return channel_->run(OpType::RECV, tensors, {}, TARRY_GLOO(recv(out, rank, tag)));
  }

  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    check_tag(tag);
    return channel_->run(OpType::RECVANYSOURCE, tensors, {}, TARRY_GLOO(recvAnysource(out, tag)));
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    return channel_->run(OpType::BARRIER, {}, {}, TARRY_GLOO(barrier(options)));
  }

  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_for_all) override {
    channel_->gloo("a barrier")->monitoredBarrier(options, wait_for_all);
  }

 private:
  std::shared_ptr<Channel> channel_;
};

// The number of entries in the sum is not known before it has run, so this cannot be recorded.
std::tuple<Tensors, WorkPtr> allreduce_sparse_now(
    at::TensorList tensors, const c10::intrusive_ptr<c10d::ProcessGroup>& group,
    const c10::intrusive_ptr<c10d::ReduceOp>& op, const std::optional<at::Tensor>&, bool,
    int64_t timeout) {
  Tensors hosts;
  for (const at::Tensor& tensor : tensors) hosts.push_back(tensor.cpu());
  c10d::AllreduceOptions options;
  options.reduceOp = *op;
  options.timeout = std::chrono::milliseconds(timeout);
  group->getBackend(kDeviceType)->allreduce(hosts, options)->wait();
  for (size_t i = 0; i < hosts.size(); ++i) tensors[i].copy_(hosts[i]);
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  future->markCompleted(tensors.vec());
  return {tensors.vec(), c10d::Work::create_from_future(future)};
}

TORCH_LIBRARY_IMPL(c10d, SparsePrivateUse1, library) {
  library.impl("allreduce_", allreduce_sparse_now);
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_process_group(c10::intrusive_ptr<c10d::Backend> gloo) {
  return c10::make_intrusive<ProcessGroup>(std::move(gloo));
}

}  // namespace tarry::aten
