// Fault injection, so that tests can trigger each kind of failure wherever it could happen.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace tarry {

// Once armed, it lets a number of attempts pass and fails all later ones.
class Fault {
 public:
  explicit constexpr Fault(const char* name) : name(name) {}

  void arm(int64_t passes) {
    passes_ = passes;
    armed_ = true;
  }
  // Returns whether a fault was injected.
  bool disarm() { return armed_.exchange(false) && passes_ < 0; }
  bool strikes() { return armed_.load(std::memory_order_relaxed) && --passes_ < 0; }
  void check() {
    if (strikes()) throw std::runtime_error("tarry: injected fault: " + std::string(name));
  }

  const char* const name;

 private:
  std::atomic<bool> armed_ = false;
  std::atomic<int64_t> passes_ = 0;
};

namespace faults {
inline Fault allocation("allocation"), compile("compile"), launch("launch"), transfer("transfer"),
    cache_write("cache write");
inline constexpr std::array kAll = {&allocation, &compile, &launch, &transfer, &cache_write};
}  // namespace faults

}  // namespace tarry
