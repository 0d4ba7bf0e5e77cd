#include "torch/device/profiler.h"

// PyTorch 2.11 has no way to add a device to its profiler.
#if !__has_include(<torch/csrc/profiler/standalone/privateuse1_profiler.h>)
void tarry::aten::register_profiler() {}
#else

// These match the flags that PyTorch is built with.
#define USE_KINETO
#define KINETO_NAMESPACE libkineto
#define FMT_HEADER_ONLY
#include <libkineto.h>
#include <output_base.h>
#include <time_since_epoch.h>
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>

#include "diagnostics/journal.h"

namespace tarry::aten {
namespace {

using diagnostics::Journal;
using libkineto::ActivityType;
using runtime::Activity;

constexpr size_t kMostSpans = 1 << 22;
constexpr int kDevice = 0, kKernelTrack = 1, kProgramTrack = 2;

class Session : public libkineto::IActivityProfilerSession {
 public:
  void start() override { journal_.emplace(Journal::Level::Kernels, kMostSpans); }
  void stop() override {
    if (journal_) journal_->close();
  }

  void processTrace(libkineto::ActivityLogger& logger) override {
    if (!journal_) return;
    const int64_t epoch = libkineto::timeSinceEpoch(std::chrono::system_clock::now()) - now();
    for (const auto& [position, time] : journal_->spans) {
      const diagnostics::Entry& entry = journal_->entries[position];
      const bool kernel = entry.topic.activity == Activity::Kernel;
      // As an annotation, a program's time is not added to that of its kernels.
      buffer_->emplace_activity(
          buffer_->span,
          kernel ? ActivityType::CONCURRENT_KERNEL : ActivityType::GPU_USER_ANNOTATION,
          "tarry: " +
              (kernel ? entry.topic.text : "program " + std::to_string(entry.topic.program)));
      libkineto::GenericTraceActivity& activity = *buffer_->activities.back();
      activity.startTime = epoch + time.begin;
      activity.endTime = epoch + time.end;
      activity.device = kDevice;
      activity.resource = kernel ? kKernelTrack : kProgramTrack;
      if (kernel) activity.addMetadataQuoted("step", entry.detail);
      activity.log(logger);
    }
  }

  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override {
    return std::make_unique<libkineto::DeviceInfo>(
        libkineto::DeviceInfo{kDevice, libkineto::kExceedMaxPid, "Tarry", "xla:0"});
  }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override {
    return {track(kKernelTrack, "kernels"), track(kProgramTrack, "programs")};
  }
  std::vector<std::string> errors() override { return {}; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override {
    return std::move(buffer_);
  }

 private:
  static libkineto::ResourceInfo track(int id, const char* name) {
    return {.id = id, .sortIndex = id, .deviceId = kDevice, .name = name};
  }

  std::optional<Journal> journal_;
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ =
      std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler : public libkineto::IActivityProfiler {
  using Types = std::set<ActivityType>;
  using SessionPtr = std::unique_ptr<libkineto::IActivityProfilerSession>;

  const std::string& name() const override { return name_; }
  const Types& availableActivities() const override { return types_; }
  SessionPtr configure(const Types& wanted, const libkineto::Config&) override {
    return wanted.contains(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<Session>() : nullptr;
  }
  SessionPtr configure(int64_t, int64_t, const Types& wanted,
                       const libkineto::Config& config) override {
    return configure(wanted, config);
  }

  std::string name_ = "tarry";
  Types types_ = {ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_USER_ANNOTATION};
};

}  // namespace

void register_profiler() {
  torch::profiler::impl::PrivateUse1ProfilerRegistry::instance().registerFactory(
      [] { return std::make_unique<Profiler>(); });
}

}  // namespace tarry::aten
#endif
