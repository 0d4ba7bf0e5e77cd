#include "backends/cpu/exec/packed_weights.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "runtime/exec/device.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::cpu {
namespace {

constexpr size_t kMostCopies = 64;  // of one buffer, which may hold many layers

// A weight displaces those that have been idle while it was asked for this often. So models that
// take turns keep their copies, and one that is too large does not displace itself.
constexpr size_t kRemembered = 8;

struct Copies;

// It needs a lock, because any thread may free a buffer, and steps run side by side.
struct Registry {
  std::mutex& mutex = mutex_of(Rank::PackedWeights);
  std::unordered_set<Copies*> all;
  int64_t bytes = 0;
  int64_t runs = 0;  // of programs, which are the clock
  std::atomic<int> running = 0;
  int64_t busy_since = 0;  // the last run that began while no other was running
  int64_t searched = 0;    // no copy was last used before this run
};

Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

struct Copies : PackedWeights {
  struct Copy {
    Words key;
    runtime::Block block;
    // The runs of its latest requests, the oldest first.
    std::array<int64_t, kRemembered> requests = {};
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

void drop_idle_since(int64_t run) {
  if (run <= registry().searched) return;
  int64_t oldest = registry().runs;
  for (Copies* copies : registry().all) {
    for (Copies::Copy& copy : copies->copies) {
      if (copy.requests.back() < run) {
        registry().bytes -= static_cast<int64_t>(std::exchange(copy.block, {}).size());
      } else if (copy.block) {
        oldest = std::min(oldest, copy.requests.back());
      }
    }
  }
  registry().searched = oldest;
}

}  // namespace

const float* packed_weights(runtime::Buffer& buffer, const Words& key, int64_t bytes,
                            const std::function<void(float*)>& pack) {
  const std::lock_guard lock(registry().mutex);
  auto& packed = allocation_of(buffer).packed;
  if (!packed) packed = std::make_unique<Copies>();
  auto& own = static_cast<Copies&>(*packed);
  const auto copy = std::ranges::find(own.copies, key, &Copies::Copy::key);
  if (copy == own.copies.end()) {
    if (own.copies.size() < kMostCopies) own.copies.push_back({key, {}});
    return nullptr;
  }
  if (copy->requests.back() != registry().runs)
    *std::shift_left(copy->requests.begin(), copy->requests.end(), 1) = registry().runs;
  if (!copy->block) {
    const int64_t most = settings().max_packed_bytes.number() - bytes;
    if (most >= 0 && registry().bytes > most)
      drop_idle_since(std::min(copy->requests.front(), registry().busy_since));
    if (registry().bytes > most) return nullptr;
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

RunningProgram::RunningProgram() {
  const std::lock_guard lock(registry().mutex);
  ++registry().runs;
  if (registry().running++ == 0) registry().busy_since = registry().runs;
}

RunningProgram::~RunningProgram() { --registry().running; }

void drop_packed_weights() {
  const std::lock_guard lock(registry().mutex);
  if (registry().running > 0) return;
  for (Copies* copies : registry().all) copies->drop();
  registry().all.clear();
}

}  // namespace tarry::cpu
