#include "torch/replay/compiled_graph.h"

#include <ATen/Context.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <bit>

#include "runtime/record/record.h"
#include "support/settings.h"
#include "torch/device/device.h"
#include "torch/device/storage.h"
#include "torch/signature/invocation.h"

namespace tarry::aten {
namespace {

using runtime::Buffer;

// Whether ops on it go straight to the device's kernels.
bool is_plain(const at::Tensor& tensor) {
  const c10::DispatchKeySet usual = c10::DispatchKeySet(
      {kDispatchKey, c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::AutocastPrivateUse1,
       c10::DispatchKey::ADInplaceOrView});
  return tensor.defined() && is_on_device(tensor) && (tensor.key_set() | usual) == usual;
}

int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

}  // namespace

// A call's tensors, and the key of all that its records depend on.
struct CompiledGraph::Inputs {
  Inputs(std::span<const at::Tensor> tensors, std::span<const c10::IValue> numbers)
      : tensors(tensors) {
    key = {static_cast<int64_t>(c10::get_default_dtype_as_scalartype()), device().index(),
           at::globalContext().deterministicAlgorithms() ? 1 : 0,
           c10::InferenceMode::is_enabled() ? 1 : 0};
    key.reserve(key.size() + numbers.size() + 12 * tensors.size());
    for (const c10::IValue& x : numbers)
      key.push_back(x.isDouble() ? std::bit_cast<int64_t>(x.toDouble()) : x.toScalar().toLong());
    ska::flat_hash_map<const Buffer*, int64_t> places(2 * tensors.size());
    for (const at::Tensor& tensor : tensors) {
      Buffer& buffer = buffer_of(tensor.storage());
      const auto [place, is_new] = places.emplace(&buffer, std::ssize(buffers));
      if (is_new) buffers.push_back(&buffer), owners.push_back(&tensor);
      key.insert(key.end(),
                 {place->second, buffer.bytes, tensor.storage_offset(),
                  tensor.dim() << 24 | buffer.device.index << 16 |
                      static_cast<int>(tensor.scalar_type()) << 8 | int{tensor.is_inference()}});
      for (int64_t size : tensor.sizes()) key.push_back(size);
      for (int64_t stride : tensor.strides()) key.push_back(stride);
    }
  }

  std::span<const at::Tensor> tensors;
  std::vector<Buffer*> buffers;           // each only once
  std::vector<const at::Tensor*> owners;  // the first tensor on each of those
  Words key;
};

struct CompiledGraph::Replay {
  struct Output {
    int64_t same = -1;  // its place among the inputs and then the outputs, if it is one of those
    int slot = -1;      // otherwise its buffer, unless it is undefined
    c10::ScalarType dtype = {};
    Words sizes = {}, strides = {};
    int64_t offset = 0;
  };

  explicit Replay(const Inputs& inputs) : capture(Capture::Mode::Observe, inputs.buffers) {}

  std::vector<at::Tensor> run(const Inputs& inputs) const {
    Capture::Created created = capture.replay(inputs.buffers);
    for (size_t input : written) inputs.tensors[input].unsafeGetTensorImpl()->bump_version();
    std::vector<const at::Tensor*> owners = inputs.owners;
    owners.resize(created.size());
    std::vector<at::Tensor> results(outputs.size());
    const int64_t input_count = std::ssize(inputs.tensors);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [same, slot, dtype, sizes, strides, offset] = outputs[i];
      if (same >= 0)
        results[i] = same < input_count ? inputs.tensors[same] : results[same - input_count];
      if (slot < 0) continue;
      const at::Tensor*& owner = owners[slot];
      results[i] =
          tensor_on(owner != nullptr ? owner->storage() : storage_on(created[slot].release()),
                    dtype, sizes, strides, offset);
      if (owner == nullptr) {
        owner = &results[i];
      } else if (!results[i].is_inference() && !owner->is_inference()) {
        // Autograd must notice a write to a saved tensor through any of its aliases.
        results[i].unsafeGetTensorImpl()->set_version_counter(
            owner->unsafeGetTensorImpl()->version_counter());
      }
    }
    return results;
  }

  Capture capture;
  std::vector<Output> outputs;
  std::vector<size_t> written;  // the inputs whose versions change
  bool works = true;
};

std::vector<at::Tensor> CompiledGraph::observe(const Inputs& inputs,
                                               std::span<const c10::IValue> numbers) {
  Words versions;
  ska::flat_hash_map<const c10::TensorImpl*, int64_t> places;
  for (const at::Tensor& tensor : inputs.tensors) {
    places.emplace(tensor.unsafeGetTensorImpl(), std::ssize(versions));
    versions.push_back(version_of(tensor));
  }
  const auto replay = std::make_shared<Replay>(inputs);
  std::vector<at::Tensor> results = graph_.run(inputs.tensors, numbers);
  for (const at::Tensor& result : results) {
    const int64_t own = std::ssize(versions) + std::ssize(replay->outputs);
    Replay::Output& output = replay->outputs.emplace_back();
    if (const auto [place, is_new] = places.emplace(result.unsafeGetTensorImpl(), own); !is_new) {
      output.same = place->second;
    } else if (is_plain(result)) {
      output = {-1,
                replay->capture.add_result(buffer_of(result.storage())),
                result.scalar_type(),
                result.sizes().vec(),
                result.strides().vec(),
                result.storage_offset()};
    } else if (result.defined()) {
      replay->works = false;
    }
  }
  replay->capture.end();
  replay->works = replay->works && replay->capture.fault().empty();
  for (size_t i = 0; i < versions.size(); ++i) {
    if (version_of(inputs.tensors[i]) != versions[i]) replay->written.push_back(i);
  }
  remember(inputs.key, replay);
  return results;
}

void CompiledGraph::remember(const Words& key, std::shared_ptr<const Replay> replay) {
  const int64_t ops = replay ? std::ssize(replay->capture.trace().records) : 0;
  replays_.insert(key, std::move(replay), ops + std::ssize(key) / 16 + 16,
                  settings().max_cached_ops.number());
}

std::vector<at::Tensor> CompiledGraph::call(std::span<const at::Tensor> tensors,
                                            std::span<const c10::IValue> numbers) {
  std::vector<at::Tensor> results;
  const auto interpret = [&] { results = graph_.run(tensors, numbers); };
  if (!repeatable_ || !std::ranges::all_of(tensors, is_plain) ||
      c10::impl::TorchDispatchModeTLS::any_modes_set()) {
    runtime::record_together(interpret);
    return results;
  }
  const Inputs inputs(tensors, numbers);
  const auto* const known = replays_.find(inputs.key);
  const bool is_new = known == nullptr;
  const std::shared_ptr<const Replay> replay = is_new ? nullptr : *known;
  if (is_new) remember(inputs.key, nullptr);
  runtime::record_together([&] {
    if (replay && replay->works) {
      results = replay->run(inputs);
    } else if (is_new || replay || runtime::Capture::current() != nullptr) {
      interpret();
    } else {
      results = observe(inputs, numbers);
    }
  });
  return results;
}

}  // namespace tarry::aten
