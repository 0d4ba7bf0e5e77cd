#include "torch/device/device.h"

#include <ATen/Parallel.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/version.h>

#include <chrono>

#include "runtime/record/capture.h"
#include "runtime/record/sync.h"
#include "support/host.h"
#include "torch/device/generator.h"
#include "torch/device/profiler.h"
#include "torch/device/storage.h"

namespace tarry::aten {
namespace {

thread_local c10::DeviceIndex current = 0;
std::function<void()> choose_hardware;

c10::DeviceIndex exchange(c10::DeviceIndex wanted) {
  if (wanted < 0) return current;
  if (wanted > 0) start_hardware();
  TORCH_CHECK(wanted == 0 || wanted < device_count(), "tarry: there is no device ",
              c10::Device(kDeviceType, wanted), "; there are ", device_count(), ", counted from 0");
  return std::exchange(current, wanted);
}

struct Event {
  const runtime::Mark& launched() const {
    runtime::launch(*mark, "an event");
    return *mark;
  }

  std::shared_ptr<const runtime::Mark> mark = runtime::make_mark();
  std::chrono::steady_clock::time_point time;
};

// The runtime orders launches by the buffers that they use, so PyTorch sees one stream, and has
// nothing to wait for between streams.
struct Guard : c10::impl::DeviceGuardImplInterface {
  static c10::Stream stream(c10::Device on) {
    return c10::Stream(c10::Stream::DEFAULT, on.has_index() ? on : device());
  }

  c10::DeviceType type() const override { return kDeviceType; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return device(); }
  void setDevice(c10::Device wanted) const override { exchange(wanted.index()); }
  void uncheckedSetDevice(c10::Device wanted) const noexcept override {
    if (wanted.has_index()) current = wanted.index();
  }
  c10::Device exchangeDevice(c10::Device wanted) const override {
    return {kDeviceType, exchange(wanted.index())};
  }

  // Dtypes without lowerings are supported too, through the CPU fallback.
  c10::DeviceCapability getDeviceCapability(c10::Device) const override {
    c10::DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    for (int i = 0; i < static_cast<int>(c10::ScalarType::Undefined); ++i) {
      if (!c10::isQIntType(static_cast<c10::ScalarType>(i)))
        capability.capability_data.capability_bits |= uint64_t{1} << i;
    }
    return capability;
  }

  c10::Stream getStream(c10::Device on) const override { return stream(on); }
  c10::Stream getDefaultStream(c10::Device on) const override { return stream(on); }
  c10::Stream getStreamFromGlobalPool(c10::Device on, bool) const override { return stream(on); }
  c10::Stream getNewStream(c10::Device on, int) const override { return stream(on); }
  c10::Stream exchangeStream(c10::Stream other) const override { return stream(other.device()); }
  bool queryStream(const c10::Stream&) const override {
    return runtime::is_finished(Event().launched());
  }
#if TORCH_VERSION_MINOR > 11
  bool isStreamCapturing(const c10::Stream&) const override { return runtime::Capture::diverts(); }
#endif
  void synchronizeStream(const c10::Stream&) const override { synchronizeDevice(0); }
  void synchronizeDevice(c10::DeviceIndex) const override {
    with_torch_errors([] { runtime::sync(true); });
  }

  void record(void** event, const c10::Stream&, c10::DeviceIndex,
              c10::EventFlag flag) const override {
    if (*event == nullptr) *event = new Event();
    auto& recorded = *static_cast<Event*>(*event);
    recorded.mark = runtime::make_mark();
    const bool timed = flag == c10::EventFlag::BACKEND_DEFAULT;
    if (timed) runtime::wait_for(recorded.launched());
    recorded.time = std::chrono::steady_clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void* event) const override {
    return event == nullptr || runtime::is_finished(static_cast<Event*>(event)->launched());
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) runtime::wait_for(static_cast<Event*>(event)->launched());
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(static_cast<Event*>(end)->time -
                                                     static_cast<Event*>(start)->time)
        .count();
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return current; }
  void setCurrentDevice(c10::DeviceIndex index) const override { exchange(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override { return exchange(index); }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  c10::Device getDeviceFromPtr(void*) const override { return device(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return default_generator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return new_generator(); }

  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

}  // namespace

c10::Device device() { return {kDeviceType, current}; }

int device_count() { return std::max(static_cast<int>(runtime::devices().size()), 1); }

void on_first_use(std::function<void()> start) { choose_hardware = std::move(start); }

void start_hardware() {
  if (runtime::devices().empty()) choose_hardware();
}

OnDevice::OnDevice(std::optional<c10::Device> wanted)
    : outer_(exchange(wanted ? wanted->index() : -1)) {}
OnDevice::~OnDevice() { current = outer_; }

void register_device() {
  TORCH_CHECK(!at::isPrivateUse1HooksRegistered(),
              "tarry: PyTorch has one slot for an outside device, and '",
              c10::get_privateuse1_backend(), "' has taken it");
  host().thread_count = at::get_num_threads;
  host().is_inferring = [] {
    // A custom autograd function turns both modes of gradients off, as does the inference mode.
    const c10::AutogradState& state = c10::AutogradState::get_tls_state();
    return !state.get_grad_mode() && (state.get_fw_grad_mode() || state.get_inference_mode()) &&
           torch::autograd::get_current_graph_task_id() < 0;
  };
  c10::impl::registerDeviceGuard(kDeviceType, new Guard());
  at::RegisterPrivateUse1HooksInterface(new Hooks());
  register_allocators();
  register_profiler();
}

}  // namespace tarry::aten
