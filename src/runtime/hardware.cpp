#include "runtime/hardware.h"

#include "ir/error.h"

namespace tarry::runtime {
namespace {

std::atomic<const Hardware*> chosen = nullptr;

struct ChosenBackend : Backend {
  std::unique_ptr<Executable> compile(ir::Graph& graph, int threads) override {
    ir::ensure(hardware() != nullptr, "a program has come before the choice of hardware");
    return hardware()->backend.compile(graph, threads);
  }

  void release_memory() override {
    if (hardware() != nullptr) hardware()->backend.release_memory();
  }
};

}  // namespace

void choose_hardware(const Hardware& hardware) {
  ir::ensure(chosen == nullptr, "the hardware is chosen twice");
  chosen = new Hardware(hardware);
}

const Hardware* hardware() { return chosen.load(std::memory_order_acquire); }

Backend& chosen_backend() {
  static auto* const instance = new ChosenBackend();
  return *instance;
}

void bring_to_host(Buffer& buffer, bool writes) {
  const std::lock_guard lock(mutex_of(Rank::Residence));
  if (!buffer.memory) buffer.memory = pinned_allocator().allocate(buffer.bytes);
  if (buffer.remote && !buffer.mirrored) buffer.remote->download(buffer.memory.data());
  buffer.mirrored = buffer.lent = true;
  if (writes) buffer.remote.reset();
}

}  // namespace tarry::runtime
