#include "runtime/memory/allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <new>
#include <string>

#include "support/fault_injection.h"
#include "support/settings.h"
#include "support/stats.h"

namespace tarry::runtime {
namespace {

constexpr size_t kAlignment = 64, kLargest = size_t{1} << 48;
constexpr size_t kMappedFrom = size_t{128} << 10, kHugePage = size_t{2} << 20;
constexpr size_t kLeastCache = size_t{32} << 20;

// Size classes are the multiples of 64 up to 1024, and then eight per power of two.
int size_class_of(size_t bytes) {
  const size_t units = (std::max<size_t>(bytes, 1) - 1) / kAlignment;
  const int shift = std::max(static_cast<int>(std::bit_width(units)) - 4, 0);
  return 8 * shift + static_cast<int>(units >> shift);
}

size_t size_of_class(int size_class) {
  const int shift = std::max(size_class / 8 - 1, 0);
  return (static_cast<size_t>(size_class - 8 * shift + 1) << shift) * kAlignment;
}

std::string megabytes(size_t bytes) { return std::to_string((bytes + (1 << 19)) >> 20) + " MiB"; }

}  // namespace

Block::~Block() {
  if (!guarded_.empty()) {
    munmap(guarded_.data(), guarded_.size());
  } else if (data_ != nullptr) {
    owner_->take_back(data_, size_class_);
  }
}

size_t Block::size() const { return data_ != nullptr ? size_of_class(size_class_) : 0; }

Block Allocator::allocate_guarded(size_t bytes, bool at_end) {
  const size_t page = sysconf(_SC_PAGESIZE), usable = (bytes + page - 1) / page * page;
  void* pages = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw OutOfMemory("tarry: out of memory for guard pages");
  Block block;
  block.guarded_ = {static_cast<char*>(pages), usable + 2 * page};
  if (mprotect(&block.guarded_[page], usable, PROT_READ | PROT_WRITE) != 0) {
    throw OutOfMemory("tarry: out of memory for guard pages");
  }
  block.data_ = &block.guarded_[at_end ? page + usable - bytes : page];
  return block;
}

char* Allocator::obtain(size_t size) {
  ++stats().system_allocations;
  if (kind_ == Kind::Device && size < kMappedFrom) {
    return static_cast<char*>(::operator new(size, std::align_val_t{kAlignment}, std::nothrow));
  }
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  // Both are only hints, so errors are ignored.
  if (size >= kHugePage) madvise(pages, size, MADV_HUGEPAGE);
  if (kind_ == Kind::Pinned) mlock(pages, size);
  if (observe_ && size >= kMappedFrom) observe_({static_cast<char*>(pages), size}, true);
  return static_cast<char*>(pages);
}

void Allocator::shrink_cache_to(size_t bytes) {
  const auto age = [](const auto& list) { return list.empty() ? UINT64_MAX : list[0].freed_at; };
  while (usage_.cached > bytes) {
    auto* oldest = std::ranges::min_element(cached_, {}, age);
    const size_t size = size_of_class(static_cast<int>(oldest - cached_.begin()));
    if (kind_ == Kind::Device && size < kMappedFrom) {
      ::operator delete(oldest->front().data, std::align_val_t{kAlignment});
    } else {
      if (observe_ && size >= kMappedFrom) observe_({oldest->front().data, size}, false);
      munmap(oldest->front().data, size);
    }
    oldest->pop_front();
    usage_.cached -= size;
  }
}

Block Allocator::allocate(size_t bytes, Fit fit) {
  if (faults::allocation.strikes()) throw OutOfMemory("tarry: injected fault: allocation");
  if (const int64_t side = settings().guard_pages.number();
      side != kNoGuard && kind_ == Kind::Device) {
    // Kernels may count on the alignment of their arena, but not on that of a tensor.
    const size_t unit = fit == Fit::Loose ? kAlignment : 1;
    return allocate_guarded((std::min(bytes, kLargest) + unit - 1) / unit * unit,
                            side == kGuardAfter);
  }
  const std::lock_guard lock(mutex_);
  const size_t limit = kind_ == Kind::Device ? settings().memory_limit.number() : 0;
  size_t most = limit == 0 ? kLargest : limit;
  if (ceilings_ > 0) most = std::min<size_t>(most, sysconf(_SC_PHYS_PAGES) * getpagesize() / 4 * 3);
  const size_t room = most - std::min(most, usage_.in_use);
  Block block;
  block.owner_ = this;
  block.size_class_ = size_class_of(std::min(bytes, kLargest));
  if (fit == Fit::Loose && limit == 0 && bytes >= kMappedFrom) {
    auto* larger = std::find_if(cached_.begin() + block.size_class_, cached_.end(),
                                [](const auto& list) { return !list.empty(); });
    if (larger != cached_.end()) block.size_class_ = static_cast<int>(larger - cached_.begin());
  }
  const size_t size = size_of_class(block.size_class_);
  if (auto& list = cached_[block.size_class_]; size <= room && !list.empty()) {
    block.data_ = list.back().data;
    list.pop_back();
    usage_.cached -= size;
  } else if (size <= room && bytes < kLargest) {
    // Limit the cache so that the total stays near the high-water mark of memory in use.
    const size_t gap = high_water_ - std::min(high_water_, usage_.in_use + size);
    shrink_cache_to(std::min(room - size, gap + std::max(kLeastCache, high_water_ / 8)));
    block.data_ = obtain(size);
    if (block.data_ == nullptr) {
      shrink_cache_to(0);
      block.data_ = obtain(size);
    }
  }
  if (block.data_ == nullptr) {
    throw OutOfMemory("tarry: out of memory: tried to allocate " + megabytes(bytes) + " (" +
                      std::to_string(bytes) + " bytes) with " + megabytes(usage_.in_use) +
                      " in use" + (limit != 0 ? " and a memory_limit of " + megabytes(limit) : ""));
  }
  usage_.in_use += size;
  usage_.peak = std::max(usage_.peak, usage_.in_use);
  usage_.peak_held = std::max(usage_.peak_held, usage_.in_use + usage_.cached);
  high_water_ = std::max(high_water_, usage_.in_use);
  return block;
}

void Allocator::take_back(char* data, int size_class) {
  const std::lock_guard lock(mutex_);
  cached_[size_class].push_back({data, ++clock_});
  usage_.in_use -= size_of_class(size_class);
  usage_.cached += size_of_class(size_class);
}

void Allocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  shrink_cache_to(0);
  high_water_ = usage_.in_use;
}

Allocator::Usage Allocator::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

void Allocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  usage_.peak = usage_.in_use;
  usage_.peak_held = usage_.in_use + usage_.cached;
}

void Allocator::count_external(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  usage_.in_use += bytes;
  usage_.peak = std::max(usage_.peak, usage_.in_use);
}

void Allocator::set_observer(Observer observe) {
  const std::lock_guard lock(mutex_);
  shrink_cache_to(0);
  observe_ = std::move(observe);
}

Allocator& pinned_allocator() {
  static auto* const instance = new Allocator(Allocator::Kind::Pinned);
  return *instance;
}

}  // namespace tarry::runtime
