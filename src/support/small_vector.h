// A vector that keeps its first few elements inside itself. The compiler copies shapes so often
// that it would otherwise spend a third of its time in `malloc`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <utility>

namespace tarry {

// The methods are those of std::vector.
template <typename T, uint32_t kInline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): it must leave `inline_` alone
  explicit SmallVector(size_t count, T value = {}) { resize(count, value); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    reserve(std::distance(first, last));
    size_ = static_cast<uint32_t>(std::uninitialized_copy(first, last, data_) - data_);
  }
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(SmallVector other) noexcept {
    release();
    take(other);
    return *this;
  }
  ~SmallVector() { release(); }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  T& back() { return end()[-1]; }
  const T* data() const { return data_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](size_t i) const { return data_[i]; }
  const T& back() const { return end()[-1]; }
  bool operator==(const SmallVector& other) const { return std::ranges::equal(*this, other); }

  void reserve(size_t count) {
    if (count <= capacity_) return;
    const auto capacity = static_cast<uint32_t>(std::max<size_t>(count, 2 * size_));
    T* const larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_copy(begin(), end(), larger);
    release();
    data_ = larger, capacity_ = capacity;
  }
  void resize(size_t count, T value = {}) {
    reserve(count);
    if (count > size_) std::uninitialized_fill(end(), data_ + count, value);
    size_ = static_cast<uint32_t>(count);
  }
  void push_back(T value) { resize(size_ + 1, value); }
  void pop_back() { --size_; }

  T* insert(const T* place, SmallVector items) {
    const size_t index = place - data_, count = items.size();
    resize(size_ + count);
    std::copy_backward(data_ + index, end() - count, end());
    std::ranges::copy(items, data_ + index);
    return data_ + index;
  }
  T* insert(const T* place, T value) { return insert(place, SmallVector(1, value)); }
  T* insert(const T* place, size_t count, T value) {
    return insert(place, SmallVector(count, value));
  }
  template <std::forward_iterator Iterator>
  T* insert(const T* place, Iterator first, Iterator last) {
    return insert(place, SmallVector(first, last));
  }
  T* erase(T* first, T* last) {
    size_ = static_cast<uint32_t>(std::copy(last, end(), first) - data_);
    return first;
  }
  T* erase(T* place) { return erase(place, place + 1); }

 private:
  void release() {
    if (data_ != inline_) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_, capacity_ = kInline;
  }
  void take(SmallVector& other) {
    if (other.data_ == other.inline_) {
      std::uninitialized_copy(other.begin(), other.end(), inline_);
    } else {
      data_ = std::exchange(other.data_, other.inline_);
      capacity_ = std::exchange(other.capacity_, kInline);
    }
    size_ = std::exchange(other.size_, 0);
  }

  T* data_ = inline_;
  uint32_t size_ = 0, capacity_ = kInline;
  union {
    T inline_[kInline];
  };
};

}  // namespace tarry
