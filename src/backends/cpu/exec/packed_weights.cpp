#include "backends/cpu/exec/packed_weights.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/exec/device.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::cpu {
namespace {

constexpr size_t kMostCopies = 64;  // of one buffer, which may hold many layers

struct Copies;

// It needs a lock, because any thread may free a buffer.
struct Registry {
  std::mutex& mutex = mutex_of(Rank::PackedWeights);
  std::unordered_set<Copies*> all;
  int64_t bytes = 0;
};

Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

struct Copies : PackedWeights {
  struct Copy {
    Words key;
    runtime::Block block;
  };

  ~Copies() override {
    const std::lock_guard lock(registry().mutex);
    registry().all.erase(this);
    drop();
  }

  void drop() {
    for (const Copy& copy : copies) registry().bytes -= static_cast<int64_t>(copy.block.size());
    copies.clear();
  }

  std::vector<Copy> copies;
};

}  // namespace

const float* packed_weights(runtime::Buffer& buffer, const Words& key, int64_t bytes,
                            const std::function<void(float*)>& pack) {
  auto& packed = allocation_of(buffer).packed;
  if (!packed) packed = std::make_unique<Copies>();
  auto& own = static_cast<Copies&>(*packed);
  const auto copy = std::ranges::find(own.copies, key, &Copies::Copy::key);
  if (copy == own.copies.end()) {
    if (own.copies.size() < kMostCopies) own.copies.push_back({key, {}});
    return nullptr;
  }
  if (!copy->block) {
    const std::lock_guard lock(registry().mutex);
    if (registry().bytes + bytes > settings().max_packed_bytes.number()) return nullptr;
    try {
      copy->block = buffer.device.allocator.allocate(bytes);
    } catch (const runtime::OutOfMemory&) {
      return nullptr;
    }
    registry().all.insert(&own);
    registry().bytes += static_cast<int64_t>(copy->block.size());
    pack(reinterpret_cast<float*>(copy->block.data()));
    ++stats().weights_packed;
  }
  return reinterpret_cast<const float*>(copy->block.data());
}

void drop_packed_weights() {
  const std::lock_guard lock(registry().mutex);
  for (Copies* copies : registry().all) copies->drop();
  registry().all.clear();
}

}  // namespace tarry::cpu
