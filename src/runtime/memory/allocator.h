// Caching allocators for device memory and for pinned host memory.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <stdexcept>
#include <utility>

#include "support/locks.h"

namespace tarry::runtime {

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
  bool harmless = true;  // the program has changed nothing yet, so it can be retried
};

class Allocator;

// Memory that goes back to its allocator when dropped. It is aligned to 64 bytes.
class Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    std::swap(owner_, other.owner_);
    std::swap(data_, other.data_);
    std::swap(size_class_, other.size_class_);
    std::swap(guarded_, other.guarded_);
    return *this;
  }
  ~Block();

  explicit operator bool() const { return data_ != nullptr; }
  char* data() const { return data_; }
  size_t size() const;

 private:
  friend class Allocator;
  Allocator* owner_ = nullptr;
  char* data_ = nullptr;
  int size_class_ = 0;
  std::span<char> guarded_;  // its own mapping, under the setting `guard_pages`
};

class Allocator {
 public:
  enum class Kind : uint8_t { Device, Pinned };
  // `Loose` accepts any cached block that is large enough. It is meant for short-lived memory.
  enum class Fit : uint8_t { Tight, Loose };
  struct Usage {
    size_t in_use = 0, peak = 0, cached = 0;
    size_t peak_held = 0;  // in use or cached
  };

  // While a Ceiling exists, allocations are capped at 3/4 of physical memory. Linux refuses one
  // huge block, but overcommits many smaller ones and kills the process when they are touched.
  class Ceiling {
   public:
    explicit Ceiling(Allocator& allocator) : allocator_(allocator) { ++allocator_.ceilings_; }
    ~Ceiling() { --allocator_.ceilings_; }
    Ceiling(const Ceiling&) = delete;
    Ceiling& operator=(const Ceiling&) = delete;

   private:
    Allocator& allocator_;
  };

  explicit Allocator(Kind kind)
      : kind_(kind),
        mutex_(mutex_of(kind == Kind::Device ? Rank::DeviceAllocator : Rank::PinnedAllocator)) {}
  ~Allocator() { empty_cache(); }

  // Frees the cache and tries again before it throws OutOfMemory.
  Block allocate(size_t bytes, Fit fit = Fit::Tight);
  void empty_cache();
  Usage usage();
  void reset_peak();
  // Counts memory that a plugin has allocated, or freed if `bytes` is negative.
  void count_external(int64_t bytes);
  // `observe` learns of each large block that comes from the system from now on, and of each that
  // is about to go back. It is called with the allocator's lock held.
  using Observer = std::function<void(std::span<char> pages, bool obtained)>;
  void set_observer(Observer observe);

 private:
  friend class Block;
  struct Cached {
    char* data;
    uint64_t freed_at;
  };
  static constexpr int kSizeClasses = 360;

  static Block allocate_guarded(size_t bytes, bool at_end);
  void take_back(char* data, int size_class);
  void shrink_cache_to(size_t bytes);
  char* obtain(size_t size);

  Kind kind_;
  std::mutex& mutex_;
  std::atomic<int> ceilings_ = 0;
  std::array<std::deque<Cached>, kSizeClasses> cached_;
  Observer observe_;
  Usage usage_;
  size_t high_water_ = 0;
  uint64_t clock_ = 0;
};

Allocator& pinned_allocator();

}  // namespace tarry::runtime
