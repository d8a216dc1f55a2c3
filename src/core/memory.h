// The count of the memory that models and requests can make large, and the limit on it. Nothing here takes a lock.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "core/function_ref.h"

namespace milrun {

/// Counts `bytes` as in use. If they would pass the limit even once idle memory is freed, it throws instead.
void charge_memory(std::size_t bytes);
void refund_memory(std::size_t bytes);
/// Whether `bytes` more fit as things are.
bool has_room_for(std::size_t bytes);

/// Charges `bytes` and returns what `allocate` gives. If that is null, it throws.
void* allocate_charged(std::size_t bytes, FunctionRef<void*()> allocate);

/// Sets what frees the memory that is kept for later calls. It runs on the thread that is about to be refused.
void set_idle_memory_release(void (*release)());
void release_idle_memory();

/// What to say of a std::bad_alloc: "out of memory", and the system's limit if there is one.
std::string out_of_memory_message();
/// "; the address-space limit (ulimit -v) is 4096 MB" or the like, or nothing.
std::string system_limit_note();

/// For the start of a program. Under an address-space limit, it keeps malloc from reserving 64 MB for each thread.
void spare_address_space();

/// Reads a positive size such as "512M", "1.5G" or "4GiB". The units are powers of 1024.
std::size_t parse_size(std::string_view text);

/// Counts, while it lives, memory that its owner allocates in some other way.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  explicit MemoryCharge(std::size_t bytes) { add(bytes); }
  MemoryCharge(const MemoryCharge& other) : MemoryCharge(other.bytes_) {}
  MemoryCharge(MemoryCharge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  MemoryCharge& operator=(MemoryCharge other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MemoryCharge() { refund_memory(bytes_); }

  void add(std::size_t bytes) {
    charge_memory(bytes);
    bytes_ += bytes;
  }

 private:
  std::size_t bytes_ = 0;
};

}  // namespace milrun
