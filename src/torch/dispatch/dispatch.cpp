#include "torch/dispatch/dispatch.h"

#include <c10/core/AutogradState.h>

#include <algorithm>
#include <numeric>

#include "runtime/record/record.h"
#include "support/lru.h"
#include "torch/device/capture.h"
#include "torch/device/device.h"
#include "torch/device/host_tensor.h"
#include "torch/device/storage.h"
#include "torch/dispatch/lowered_op.h"
#include "torch/dispatch/placement.h"
#include "torch/dispatch/write_kind.h"
#include "torch/fallback/aten_call.h"

namespace tarry::aten {
namespace {

// The signatures that have been seen, and the uses that an op's lowering has declined.
class Signatures {
 public:
  static Signatures& get() {
    static auto* const instance = new Signatures();
    return *instance;
  }

  // A thread keeps the lowered signatures that it has used last, and finds those without the lock.
  struct Recent {
    Words key;
    SignaturePtr signature;
  };
  static constexpr size_t kRecent = 256;
  using RecentTable = std::array<Recent, kRecent>;

  // Returns false on a miss. A cached decline gives a null signature and `invocation.declined`.
  bool find(Invocation& invocation, RecentTable& recent, SignaturePtr& signature) {
    Recent& own = recent[WordsHash()(invocation.key) % kRecent];
    if (!own.signature || own.key != invocation.key) {
      const std::lock_guard lock(mutex_);
      const Entry* known = table_.find(invocation.key);
      if (known == nullptr) return false;
      if (known->declined) invocation.declined = known->declined;
      signature = known->signature;
      if (!signature || !signature->lowered || invocation.key.size() > kLongestRecent) return true;
      own.key = invocation.key;
      own.signature = signature;
    } else {
      signature = own.signature;
    }
    return true;
  }

  void insert(const Invocation& invocation, const SignaturePtr& signature) {
    const std::lock_guard lock(mutex_);
    table_.insert(invocation.key, {signature, invocation.declined}, std::ssize(invocation.key),
                  kMostWords);
  }

 private:
  struct Entry {
    SignaturePtr signature;
    std::shared_ptr<const std::string> declined;
  };

  static constexpr int64_t kMostWords = 1 << 18;
  static constexpr size_t kLongestRecent = 64;

  std::mutex& mutex_ = mutex_of(Rank::Signatures);
  Lru<Words, Entry, WordsHash> table_;
};

// Reused from op to op, so that recording allocates nothing but the results.
struct Scratch {
  Invocation invocation;
  std::vector<runtime::BufferView> operands;
  std::vector<int> order;
  c10::Stack results;
  Signatures::RecentTable recent;
};

// Recording is re-entrant: a kernel that resizes its `out`, a signal handler, a finalizer or a
// warning hook may record an op in the middle of another. So each depth has its own Scratch.
class ScratchLease {
 public:
  ScratchLease() : own(pool_.depth < pool_.all.size() ? *pool_.all[pool_.depth] : grow()) {
    ++pool_.depth;
  }
  ~ScratchLease() {
    own.results.clear();
    --pool_.depth;
  }
  ScratchLease(const ScratchLease&) = delete;
  ScratchLease& operator=(const ScratchLease&) = delete;

 private:
  struct Pool {
    std::vector<std::unique_ptr<Scratch>> all;
    size_t depth = 0;
  };

  static Pool& own_pool() {
    thread_local Pool pool;
    return pool;
  }
  Scratch& grow() { return *pool_.all.emplace_back(std::make_unique<Scratch>()); }

  Pool& pool_ = own_pool();

 public:
  Scratch& own;
};

void take_host_arrays(const Op& op, Arguments arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = map_tensors(arguments[i], [&](const at::Tensor& tensor) {
      if (is_on_device(tensor)) return tensor;
      const bool allowed =
          tensor.is_cpu() && !op.parameters[i].written &&
          (op.parameters[i].takes_host || tensor.dim() == 0 || tensor.numel() == 0);
      TORCH_CHECK(allowed,
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  device(), " and ", tensor.device(), "! (when checking argument ",
                  op.handle.schema().arguments()[i].name(), " of ", op.name, ")");
      return upload(tensor);
    });
  }
}

bool writes_to_host(const Op& op, Arguments arguments) {
  for (size_t i = 0; op.writes && i < arguments.size(); ++i) {
    if (op.parameters[i].written && arguments[i].isTensor() && arguments[i].toTensor().defined() &&
        !is_on_device(arguments[i].toTensor())) {
      return true;
    }
  }
  return false;
}

// If a written operand overlaps another, eager's behaviour depends on the kernel: it may raise, or
// read its own writes. So such a call falls back to that kernel.
bool has_overlap(const OpSignature& signature, const std::vector<runtime::BufferView>& operands,
                 std::vector<int>& order) {
  order.resize(operands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return operands[i].buffer; });
  for (auto a = order.begin(); a != order.end(); ++a) {
    for (auto b = a + 1; b != order.end() && operands[*a].buffer == operands[*b].buffer; ++b) {
      const OperandType &x = signature.operands[*a], &y = signature.operands[*b];
      if (!x.written && !y.written) continue;
      if (signature.dtypes[*a] != signature.dtypes[*b]) return true;
      const bool same = operands[*a].offset == operands[*b].offset && x.sizes == y.sizes &&
                        x.strides == y.strides;
      if (same && signature.lowered && signature.op.lowering->traits.in_step) continue;
      // Eager counts a tensor as overlapping itself even if it is empty.
      if (same || may_overlap(x, operands[*a].offset, y, operands[*b].offset)) return true;
    }
  }
  return false;
}

// Returns false if the op cannot be recorded, and has to run at once.
bool record(SignaturePtr signature, Arguments arguments, Scratch& own) {
  const Op& op = signature->op;
  own.operands.clear();
  for (const at::Tensor* tensor : own.invocation.tensors) {
    own.operands.push_back({&buffer_of(tensor->storage()), tensor->storage_offset()});
  }
  if (op.writes && has_overlap(*signature, own.operands, own.order)) return false;
  for (int i : signature->resized) {
    if (std::ranges::count(own.operands, own.operands[i].buffer, &runtime::BufferView::buffer) > 1)
      return false;
  }
  for (int i : signature->resized) {
    const at::Tensor& out = *own.invocation.tensors[i];
    const PlainDispatch plain;
    out.resize_(signature->operands[i].sizes)
        .as_strided_(signature->operands[i].sizes, signature->operands[i].strides);
    own.operands[i].buffer = &buffer_of(out.storage());
  }
  for (size_t i = 0; i < own.operands.size(); ++i) {
    const at::Tensor& tensor = *own.invocation.tensors[i];
    if ((own.operands[i].offset + signature->extents[i]) * tensor.element_size() >
        own.operands[i].buffer->bytes) {
      check_within_storage(tensor);
    }
  }
  const auto write_kind =
      op.writes ? classify_write(*signature, own.invocation) : runtime::WriteKind::Visible;
  const auto make = [&](int operand) {
    if (operand < 0) return at::Tensor();
    at::Tensor result =
        new_tensor(signature->operands[operand].sizes, signature->operands[operand].strides,
                   signature->dtypes[operand]);
    own.operands.push_back({&buffer_of(result.storage()), 0});
    return result;
  };
  for (size_t i = 0; i < op.returned.size(); ++i) {
    const OpSignature::Return& form = signature->returns[i];
    if (op.returned[i] >= 0) {
      own.results.push_back(arguments[op.returned[i]]);
    } else if (form.list) {
      c10::List<at::Tensor> list;
      for (int operand : form.operands) list.push_back(make(operand));
      own.results.emplace_back(std::move(list));
    } else if (form.operands[0] < 0 &&
               op.handle.schema().returns()[i].type()->kind() != c10::TypeKind::TensorType) {
      own.results.emplace_back(0);  // a length that only nested tensors have
    } else {
      own.results.emplace_back(make(form.operands[0]));
    }
  }
  (signature->lowered ? op.lowered_records : op.aten_calls).fetch_add(1, std::memory_order_relaxed);
  runtime::record({std::move(signature), own.operands, own.invocation.scalars, write_kind});
  return true;
}

// Leaves the results in `own.results`.
void record_or_run(const Op& op, Arguments arguments, Scratch& own) {
  Invocation& invocation = own.invocation;
  const bool exact =
      op.lowering != nullptr ? op.lowering->traits.watches_scalars : op.sized_by_scalars;
  invocation.describe(op, arguments, exact);
  if (invocation.has_host_arrays || writes_to_host(op, arguments)) {
    take_host_arrays(op, arguments);
    invocation.describe(op, arguments, exact);
  }
  Signatures& signatures = Signatures::get();
  invocation.declined = nullptr;
  SignaturePtr signature;
  if (!signatures.find(invocation, own.recent, signature) && op.lowering != nullptr) {
    signature = make_lowered_signature(op, invocation, arguments);
    signatures.insert(invocation, signature);
  }
  // A kernel without a generator argument uses the CPU's global one, so it cannot be deferred.
  const bool deferrable = op.deferrable && (!op.seeded || op.generator >= 0);
  if (!signature && deferrable) {
    signature = infer_shapes(op, invocation, arguments);
    if (signature) signatures.insert(invocation, signature);
  }
  std::optional<Draw> draw;
  if (op.seeded) {
    draw = next_draws(
        op.generator >= 0 ? arguments[op.generator].toOptional<at::Generator>() : std::nullopt, 1);
    std::ranges::copy(draw->stream(), std::back_inserter(invocation.scalars));
  }
  const bool known = signature != nullptr;
  if (known && record(std::move(signature), arguments, own)) {
    if (draw) Capture::note(*draw);
    return;
  }
  SignaturePtr learned;
  own.results = run_now(op, invocation, arguments, deferrable && !known ? &learned : nullptr);
  ++op.aten_calls;
  if (learned) signatures.insert(invocation, learned);
}

}  // namespace

void dispatch(const Op& op, c10::Stack& stack) {
  // A backward pass must add to the trace of the thread that asked for it.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const size_t first = stack.size() - op.parameters.size();
  const Arguments arguments(stack.data() + first, op.parameters.size());
  if (op.copies && arguments[0].toTensor().device() != arguments[1].toTensor().device()) {
    with_torch_errors([&] { transfer(arguments[0].toTensor(), arguments[1].toTensor()); });
    stack.resize(first + 1);
    return;
  }
  std::optional<OnDevice> scope;
  if (device_count() > 1) scope.emplace(device_of(op, arguments));
  const runtime::Timed timed(runtime::Activity::Record);
  const ScratchLease lease;
  Scratch& own = lease.own;
  with_torch_errors([&] { record_or_run(op, arguments, own); });
  stack.erase(stack.begin() + static_cast<int64_t>(first), stack.end());
  for (c10::IValue& result : own.results) stack.push_back(std::move(result));
}

}  // namespace tarry::aten
