#include "torch/replay/accelerator_graph.h"

// PyTorch 2.11 has no `torch.accelerator.Graph`.
#if !__has_include(<ATen/core/GraphImplInterface.h>)
void tarry::aten::register_accelerator_graph() {}
#else
#include <ATen/core/GraphImplInterface.h>

#include <fstream>

#include "torch/device/capture.h"
#include "torch/device/device.h"

namespace tarry::aten {
namespace {

// A capture takes only its own thread's ops, whatever the mode. Its program is compiled at the
// first replay, and takes its temporaries from the arena like any other, so a pool is only a name.
class AcceleratorGraph : public at::GraphImplInterface {
 public:
  ~AcceleratorGraph() override {
    if (!is_open_) return;
    if (runtime::Capture::current() == capture_.get()) {
      capture_->end();
    } else {
      new std::shared_ptr(std::move(capture_));  // the thread that began it still adds to it
    }
  }

  void capture_begin(at::MempoolId_t pool, at::GraphCaptureMode) override {
    static std::atomic<uint64_t> pools = 0;
    TORCH_CHECK(!capture_, "tarry: this graph has been captured already; call reset() first");
    capture_ = std::make_shared<Capture>(Capture::Mode::Divert);
    is_open_ = true;
    pool_ = pool != at::MempoolId_t() ? pool : at::MempoolId_t(0, ++pools);
  }

  void capture_end() override {
    TORCH_CHECK(is_open_, "tarry: capture_end() was called without capture_begin()");
    capture_->end();
    is_open_ = false;
  }

  void instantiate() override { captured(); }
  void replay() override {
    with_torch_errors([capture = captured()] { capture->replay(); });
  }

  void reset() override {
    if (is_open_) capture_end();
    capture_ = nullptr;
  }

  at::MempoolId_t pool() const override { return captured(), pool_; }
  void enable_debug_mode() override {}

  void debug_dump(const std::string& path) override {
    const std::shared_ptr capture = captured();
    std::ofstream file(path);
    for (const runtime::Record& record : capture->trace().records)
      file << record.signature->name << ' ' << describe_operands(*record.signature) << '\n';
    TORCH_CHECK(file.flush(), "tarry: cannot write the graph to ", path);
  }

 private:
  std::shared_ptr<const Capture> captured() const {
    TORCH_CHECK(capture_ && !is_open_, "tarry: this graph has no finished capture");
    return capture_;
  }

  std::shared_ptr<Capture> capture_;
  bool is_open_ = false;
  at::MempoolId_t pool_;
};

}  // namespace

void register_accelerator_graph() {
  at::GraphImplRegistry()->Register(c10::DeviceTypeName(kDeviceType, false), [](at::GraphImplArgs) {
    return std::make_unique<AcceleratorGraph>();
  });
}

}  // namespace tarry::aten
#endif
