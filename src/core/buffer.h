#pragma once

#include <cstddef>
#include <memory>

namespace milrun {

inline constexpr std::size_t kCacheLine = 64;
inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Uninitialised memory that starts on a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t bytes) { reserve(bytes); }

  /// Makes room for `bytes`. The contents are lost if it has to grow.
  std::byte* reserve(std::size_t bytes) {
    if (!data_ || bytes > data_.get_deleter().bytes) grow(bytes);
    return data_.get();
  }
  template <class T>
  T* reserve_for(std::size_t count) {
    return reinterpret_cast<T*>(reserve(count * sizeof(T)));
  }

  std::byte* data() const { return data_.get(); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_.get());
  }
  std::size_t capacity() const { return data_ ? data_.get_deleter().bytes : 0; }

 private:
  struct Free {
    std::size_t bytes;
    void operator()(std::byte* data) const;
  };

  void grow(std::size_t bytes);

  std::unique_ptr<std::byte, Free> data_{nullptr, Free{0}};
};

/// Throws if that many bytes more would pass the limit on memory.
void check_allocation(std::size_t bytes);

}  // namespace milrun
